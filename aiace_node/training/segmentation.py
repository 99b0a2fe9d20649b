"""The lesson for a segmentation network, and its manifest, from partly contoured cases."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aiace_node.errors import InputError
from aiace_node.models.engine import Engine
from aiace_node.models.manifest import SegmentationManifest
from aiace_node.models.store import StoredModel
from aiace_node.models.unet import ct_channels
from aiace_node.training.anatomy import learn_label, learn_relations, measure_organs
from aiace_node.training.loop import Forward, Plan
from aiace_node.training.mirroring import mirror_order
from aiace_node.training.patches import draw_patch, prepare
from aiace_node.training.records import Record, common_structures

_BATCH = 2
_DESIGN: dict[str, Any] = {
    "widths": (16, 32, 64, 128),
    "windows_hu": ((-1000, 1500), (-200, 300), (-50, 130)),
    "spacing_mm": (3.0, 3.0, 3.0),
}


def plan_segmentation(
    records: Sequence[Record], structures: Sequence[str], base: StoredModel | None, version: str
) -> Plan:
    """`structures` are added to those of `base`, the model to start from."""
    old = base.manifest if base else None
    if old is not None and not isinstance(old, SegmentationManifest):
        raise InputError("--from: only segmentation models that were trained here can be tuned")
    known = {label.name: label for label in old.labels} if old else {}
    asked = [*known, *structures] or common_structures(records)
    names = list({name.casefold(): name for name in reversed(asked)}.values())[::-1]
    design = old.model_dump(include=set(_DESIGN)) if old else _DESIGN
    spacing_mm = np.array(design["spacing_mm"])[::-1].copy()

    volumes, patients = [], []
    for record in records:
        case = record.read(names)
        volumes.append(prepare(case, names, spacing_mm))
        patients.append(measure_organs(case))
    drawn = [any(volume.organs[index] for volume in volumes) for index in range(len(names))]
    if not any(drawn):
        raise InputError(
            f"the cases have no contours of {', '.join(names) or 'any one structure'}; most have "
            f"{', '.join(common_structures(records)) or 'none'}. For --pairs, give other names "
            "under [qa.aliases] in the settings, and run `aiace-node qa remeasure`"
        )
    for name, is_drawn in zip(names, drawn, strict=True):
        if not is_drawn and name not in known:
            raise InputError(f"{name} is missing, or smaller than a voxel, in every case")

    manifest = SegmentationManifest(
        **design,
        version=version,
        labels=tuple(learn_label(patients, name, known.get(name)) for name in names),
        relations=tuple(
            dict.fromkeys((*(old.relations if old else ()), *learn_relations(patients, names)))
        ),
        trained_on=tuple(sorted({*(old.trained_on if old else ()), *(r.mark for r in records)})),
    )
    mirrored = mirror_order(manifest)
    # With the very patients and organs that a model learnt from, it has nothing to forget.
    goes_on = old and {r.mark for r in records} == set(old.trained_on) and all(drawn)
    teacher = Engine(base) if base and not goes_on else None

    def lesson(forward: Forward, rng: np.random.Generator) -> Tensor:
        patches = [draw_patch(volumes, mirrored, spacing_mm, rng) for _ in range(_BATCH)]
        hu, masks, contoured, scanned = map(torch.stack, zip(*patches, strict=True))
        inputs = ct_channels(hu, manifest.windows_hu)
        if teacher and not contoured[:, : len(known)].all():
            # Left without labels, the organs that the model knows would drift; it keeps its own.
            missing = ~contoured[:, : len(known)]
            masks[:, : len(known)][missing] = teacher.run(inputs).float().sigmoid().cpu()[missing]
            contoured[:, : len(known)] = True
        logits = forward(inputs).contiguous()
        counted = contoured[..., None, None, None] & scanned[:, None]
        return partial_label_loss(logits, masks.to(logits), counted.to(logits))

    return Plan(manifest, lesson, teacher is not None)


def partial_label_loss(logits: Tensor, masks: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy plus Dice, both blind wherever nobody contoured."""
    entropy = F.binary_cross_entropy_with_logits(logits, masks, weight=known)
    chance, masks = logits.sigmoid() * known, masks * known
    axes = (0, 2, 3, 4)
    size = masks.sum(axes)
    dice = 2 * (chance * masks).sum(axes) / (chance.sum(axes) + size + 1)
    # An absent organ's Dice can only be raised by never drawing it, which rare organs then learn.
    present = size > 20
    return 10 * entropy + ((1 - dice) * present).sum() / present.sum().clamp(min=1)
