"""Scores of segmentation models against contours that they did not train on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

import numpy as np

from aiace_node.errors import InputError
from aiace_node.geometry.metrics import dice, mask_hd95_mm
from aiace_node.geometry.raster import rasterise
from aiace_node.models.segmenter import Segmenter
from aiace_node.models.store import StoredModel
from aiace_node.training.records import Record, unseen
from aiace_node.training.significance import paired_p


@dataclass
class _Organ:
    """Over the cases where it was contoured. Where the model missed it: Dice 0, and no HD95."""

    dice: list[float] = field(default_factory=list)
    hd95_mm: list[float] = field(default_factory=list)

    @property
    def median_hd95_mm(self) -> float | None:
        return median(self.hd95_mm) if self.hd95_mm else None


def score_segmenter(model: StoredModel, records: Sequence[Record]) -> dict[str, Any]:
    organs, held = _score(model, records)
    return {
        "organs": {
            name: {
                "cases": len(organ.dice),
                "missed": len(organ.dice) - len(organ.hd95_mm),
                "dice": fmean(organ.dice),
                "median_hd95_mm": organ.median_hd95_mm,
            }
            for name, organ in organs.items()
        },
        "mean_dice": fmean(fmean(organ.dice) for organ in organs.values()),
        "held": held,
    }


def compare_models(old: StoredModel, new: StoredModel, records: Sequence[Record]) -> dict[str, Any]:
    """Figures come in pairs: the old model's, then the new one's."""
    fresh = unseen(records, {*old.trained_on, *new.trained_on})
    (before, held_before), (after, held_after) = (_score(model, fresh) for model in (old, new))
    organs = {}
    for name, known in sorted((before | after).items()):
        a, b = (side.get(name, _Organ([0.0] * len(known.dice))) for side in (before, after))
        gains = np.subtract(b.dice, a.dice)
        organs[name] = {
            "cases": len(gains),
            "dice": [fmean(a.dice), fmean(b.dice)],
            "median_hd95_mm": [a.median_hd95_mm, b.median_hd95_mm],
            "better": int((gains > 0).sum()),
            "worse": int((gains < 0).sum()),
            "p": paired_p(a.dice, b.dice),
        }
    patients = len({record.patient for record in fresh})
    return {"patients": patients, "organs": organs, "held": [len(held_before), len(held_after)]}


def _score(
    model: StoredModel, records: Sequence[Record]
) -> tuple[dict[str, _Organ], dict[str, str]]:
    """Of the contours that the node would send, held or not; and why it would hold cases."""
    segmenter, held = Segmenter(model), {}
    organs: dict[str, _Organ] = defaultdict(_Organ)
    for record in records:
        case = record.read(model.structure_names)
        grid, result = case.ct.grid, segmenter.segment(case.ct)
        if result.holds:
            held[case.name] = " ".join(result.holds)
        for structure in result.structures:
            if (truth := case.masks.get(structure.name)) and truth.voxels.any():
                drawn, organ = rasterise(structure.contours, grid), organs[structure.name]
                organ.dice.append(dice(drawn, truth.voxels))
                if drawn.any():
                    organ.hd95_mm.append(mask_hd95_mm(drawn, truth.voxels, grid.steps_mm))
    if not organs:
        raise InputError(f"no contour in the cases is named like a structure of {model.name}")
    return dict(sorted(organs.items())), held
