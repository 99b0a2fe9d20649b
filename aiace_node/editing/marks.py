"""Clicks on one slice: which still count, and which belong to one movement of the hand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aiace_node.editing.request import Kind
from aiace_node.geometry.image import Floats, Mask

_REPLACES_PIXELS = 2.0
_STROKE_GAP_MM = 8.0


class Mark(NamedTuple):
    xy_mm: tuple[float, float]
    kind: Kind


def points(marks: Sequence[Mark], kind: Kind | None = None) -> Floats:
    return np.array([m.xy_mm for m in marks if kind in (None, m.kind)], np.float64).reshape(-1, 2)


def are_close(older_mm: Floats, newer_mm: Floats, pixel_mm: float) -> Mask:
    """Which of the older points the newer one is close enough to replace."""
    return np.asarray(np.hypot(*(older_mm - newer_mm).T) <= _REPLACES_PIXELS * pixel_mm)


def surviving(marks: Sequence[Mark], pixel_mm: float) -> list[Mark]:
    """The marks that no newer one replaces, oldest first.

    Only a survivor replaces, or each point of a slow stroke would wipe out the one before.
    """
    xy_mm, alive = points(marks), np.ones(len(marks), dtype=np.bool_)
    for index in reversed(range(len(marks))):
        if alive[index]:
            alive[:index] &= ~are_close(xy_mm[:index], xy_mm[index], pixel_mm)
    return [mark for mark, lives in zip(marks, alive, strict=True) if lives]


def gestures(marks: Sequence[Mark]) -> list[list[Mark]]:
    """Runs of close boundary marks are strokes; any other mark stands alone."""
    groups: list[list[Mark]] = []
    for last, mark in zip([None, *marks], marks, strict=False):
        if (
            last
            and last.kind == mark.kind == "boundary"
            and np.hypot(*np.subtract(mark.xy_mm, last.xy_mm)) <= _STROKE_GAP_MM
        ):
            groups[-1].append(mark)
        else:
            groups.append([mark])
    return groups
