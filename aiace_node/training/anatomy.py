"""What the training contours say of any real patient: organ sizes, and what lies where."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import median_low
from typing import get_args

import numpy as np
from scipy import ndimage

from aiace_node.errors import InputError
from aiace_node.geometry.image import Floats
from aiace_node.geometry.measure import centre_mm, occupied_box, volume_cc
from aiace_node.geometry.sides import side_pairs
from aiace_node.models.manifest import Axis, Label, Relation
from aiace_node.training.cases import Case

_FEWEST_CASES = 10
_CLEAR_GAP_MM = 15.0
_BONE_EDGE_HU = 200.0


@dataclass(frozen=True)
class Organ:
    volume_cc: float
    centre_mm: Floats
    pieces: int
    is_bone: bool


def measure_organs(case: Case) -> dict[str, Organ]:
    organs = {}
    for name, whole in case.masks.items():
        if box := occupied_box(whole.voxels, margin=1):
            mask = whole.crop(box)
            sizes = np.bincount(ndimage.label(mask.voxels, np.ones((3, 3, 3)))[0].ravel())[1:]
            pieces = int((sizes > 0.2 * sizes.max()).sum())
            is_bone = bool(np.median(case.ct.voxels[box][mask.voxels]) > _BONE_EDGE_HU)
            organs[name] = Organ(volume_cc(mask), centre_mm(mask), pieces, is_bone)
    for right, left in side_pairs(organs):
        if organs[right].centre_mm[0] > organs[left].centre_mm[0]:
            raise InputError(f"{case.name}: {right} lies to the left of {left}; correct the case")
    return organs


def learn_label(patients: Sequence[Mapping[str, Organ]], name: str, known: Label | None) -> Label:
    """A few new cases widen what was `known` of the organ's size; they do not narrow it."""
    organs = [patient[name] for patient in patients if name in patient]
    if known and not organs:
        return known
    low, high = np.percentile([organ.volume_cc for organ in organs], [5, 95]).round(3).tolist()
    if known:
        low, high = min(low, known.volume_cc[0]), max(high, known.volume_cc[1])
        return known.model_copy(update={"volume_cc": (low, high)})
    return Label(
        name=name,
        volume_cc=(low, high),
        pieces=median_low(organ.pieces for organ in organs),
        edge_hu=_BONE_EDGE_HU if median_low(organ.is_bone for organ in organs) else None,
    )


def learn_relations(
    patients: Sequence[Mapping[str, Organ]], names: Sequence[str]
) -> tuple[Relation, ...]:
    """The orders that hold with room to spare in all patients, but for a mislabelled few."""
    relations = []
    for first, second in permutations(names, 2):
        gaps_mm = [
            p[second].centre_mm - p[first].centre_mm for p in patients if first in p and second in p
        ]
        if len(gaps_mm) >= _FEWEST_CASES:
            clear = np.percentile(gaps_mm, 2, axis=0) > _CLEAR_GAP_MM
            relations += [
                Relation(first=first, second=second, axis=axis)
                for axis, holds in zip(get_args(Axis), clear, strict=True)
                if holds
            ]
    return tuple(relations)
