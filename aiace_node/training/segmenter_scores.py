"""Scores of a segmentation model against contours that it did not train on."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, median
from typing import Any

import numpy as np

from aiace_node.errors import InputError
from aiace_node.geometry.metrics import dice, mask_hd95_mm
from aiace_node.geometry.raster import rasterise
from aiace_node.models.segmenter import Segmenter
from aiace_node.training.cases import Case


def score_segmenter(segmenter: Segmenter, cases: Iterable[Case]) -> dict[str, Any]:
    """By organ, over the cases where it was contoured; one that the model missed has Dice 0.

    The contours are those that the node would send, held or not.
    """
    dices: dict[str, list[float]] = defaultdict(list)
    errors_mm: dict[str, list[float]] = defaultdict(list)
    held = {}
    for case in cases:
        grid, result = case.ct.grid, segmenter.segment(case.ct)
        spacing_mm = (float(np.median(grid.thickness_mm)), *grid.spacing_mm[::-1])
        if result.holds:
            held[case.name] = " ".join(result.holds)
        for structure in result.structures:
            if (truth := case.masks.get(structure.name)) and truth.voxels.any():
                drawn = rasterise(structure.contours, grid)
                dices[structure.name].append(dice(drawn, truth.voxels))
                if drawn.any():
                    errors_mm[structure.name].append(mask_hd95_mm(drawn, truth.voxels, spacing_mm))
    if not dices:
        raise InputError("no contour in the data is named like one of the model's structures")
    organs = {
        name: {
            "cases": len(scores),
            "missed": len(scores) - len(errors_mm[name]),
            "dice": fmean(scores),
            "median_hd95_mm": median(errors_mm[name]) if errors_mm[name] else None,
        }
        for name, scores in sorted(dices.items())
    }
    return {"organs": organs, "mean_dice": fmean(map(fmean, dices.values())), "held": held}
