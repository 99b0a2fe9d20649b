"""The lesson for a segmentation network, and its manifest, from partly contoured cases."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aiace_node.errors import InputError
from aiace_node.models.manifest import EXTERNAL, SegmentationManifest
from aiace_node.models.unet import ct_channels
from aiace_node.training.anatomy import learn_labels, learn_relations, measure_organs
from aiace_node.training.cases import CT, nifti_files, read_case
from aiace_node.training.loop import Forward, Lesson
from aiace_node.training.patches import draw_patch, other_side, prepare

_BATCH = 2
_SPACING_MM = (3.0, 3.0, 3.0)


def plan_segmentation(cases: Sequence[Path], version: str) -> tuple[SegmentationManifest, Lesson]:
    names = sorted({name for case in cases for name in nifti_files(case)} - {CT, EXTERNAL})
    spacing_mm = np.array(_SPACING_MM[::-1])
    volumes, patients = [], []
    for case in map(read_case, cases):
        volumes.append(prepare(case, names, spacing_mm))
        patients.append(measure_organs(case.masks))
    if not names:
        raise InputError("the cases have no masks; put one <structure>.nii.gz beside each CT")
    for index, name in enumerate(names):
        if not any(len(volume.centres[index]) for volume in volumes):
            raise InputError(f"{name} is empty or smaller than a voxel in every case; remove it")
    manifest = SegmentationManifest(
        version=version,
        widths=(16, 32, 64, 128),
        windows_hu=((-1000, 1500), (-200, 300), (-50, 130)),
        spacing_mm=_SPACING_MM,
        labels=learn_labels(patients, names),
        relations=learn_relations(patients, names),
    )
    mirrored = mirror_order(manifest)

    def lesson(forward: Forward, rng: np.random.Generator) -> Tensor:
        patches = [draw_patch(volumes, mirrored, spacing_mm, rng) for _ in range(_BATCH)]
        hu, masks, known = map(torch.stack, zip(*patches, strict=True))
        logits = forward(ct_channels(hu, manifest.windows_hu)).contiguous()
        return partial_label_loss(logits, masks.to(logits), known.to(logits))

    return manifest, lesson


def mirror_order(manifest: SegmentationManifest) -> list[int] | None:
    """Each label's place in a mirrored patient; None where a mirror image would mislead.

    That is so when an organ lies to one side and has no twin, as the liver does.
    """
    names = [label.name for label in manifest.labels]
    if not all(other_side(name) in names for name in names):
        return None
    sideways = [r for r in manifest.relations if r.axis == "x"]
    if any(other_side(r.first) == r.first and other_side(r.second) == r.second for r in sideways):
        return None
    return [names.index(other_side(name)) for name in names]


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
