"""From the network's answer to polygons, joined to the untouched outline outside its window."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy import ndimage

from aiace_node.editing.request import Kind
from aiace_node.editing.window import View
from aiace_node.geometry.distance import Field
from aiace_node.geometry.image import Floats, Grid, Mask
from aiace_node.geometry.region import change_within, to_region
from aiace_node.geometry.structure import Polygon
from aiace_node.geometry.trace import trace_slice

_FADE_PIXELS = 5
_SMOOTHING_PIXELS = 0.75
_REMNANT = 0.12
"""What is left of an island or hole is dropped when it is less than this share of it."""


def answer_field(view: View, logits: Field, kind: Kind) -> Field:
    """Positive inside the new outline, which meets the old one at the window's edge."""
    # Left free, the network may answer "not here" by moving the contour to some other organ.
    if kind != "boundary":
        logits = np.maximum(logits, 0) if kind == "inside" else np.minimum(logits, 0)
    change = ndimage.gaussian_filter(logits, _SMOOTHING_PIXELS)
    down, across = map(_on_image, view.window.axes_mm[1:], view.plane.grid.axes_mm[1:])
    # Beyond the image an outline may retreat, but not advance.
    change[~(down[:, None] & across) & (change > 0)] = 0
    index = np.arange(len(change), dtype=np.float32)
    fade = (np.minimum(index, index[::-1]) / _FADE_PIXELS).clip(0, 1) ** 2
    field: Field = view.prior + change * fade[:, None] * fade
    for sign in (1, -1):
        field[_unasked(sign * field > 0, sign * view.before > 0, view.anchors)] = -sign
    return field


def splice(polygons: Sequence[Polygon], window: Grid, field: Field) -> list[Polygon]:
    """Put the field's outline in place of what the polygons have within the window."""
    new = to_region(trace_slice(field, window))
    last = np.array([window.columns, window.rows]) - 1
    zone = shapely.box(*window.to_mm((-0.5, -0.5)), *window.to_mm(last + 0.5))
    # The new outline reaches a little past the cut, so the two overlap and leave no crack.
    cut = shapely.box(*window.to_mm((0.05, 0.05)), *window.to_mm(last - 0.05))
    if not cut.covers(new):
        new &= shapely.box(*window.to_mm((0, 0)), *window.to_mm(last))
    return change_within(polygons, zone, lambda old: new if cut.covers(old) else (old - cut) | new)


def _on_image(window_mm: Floats, ct_mm: Floats) -> Mask:
    return np.asarray((window_mm >= ct_mm[0]) & (window_mm <= ct_mm[-1]))


def _unasked(now: Mask, before: Mask, anchors: Mask) -> Mask:
    """Pieces that nobody clicked on, and that are new or mere remnants."""
    pieces, count = ndimage.label(now)
    kept = np.zeros(count + 1, dtype=np.bool_)
    for wanted in (0, pieces[anchors], pieces[[0, -1]], pieces[:, [0, -1]]):
        kept[wanted] = True
    if not kept.all():
        old, old_count = ndimage.label(before)
        pairs = (pieces * (old_count + 1) + old).ravel()
        overlap = np.bincount(pairs, minlength=len(kept) * (old_count + 1)).reshape(len(kept), -1)
        kept |= (overlap > _REMNANT * overlap.sum(axis=0))[:, 1:].any(axis=1)
    return np.asarray(~kept[pieces])
