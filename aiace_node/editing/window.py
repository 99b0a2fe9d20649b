"""What the network is shown: a square window, scaled to the error that a click points out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import shapely
import torch
from torch import Tensor

from aiace_node.editing.marks import Mark, points
from aiace_node.editing.pins import ON_OUTLINE_PIXELS
from aiace_node.editing.plane import Plane
from aiace_node.editing.request import Kind
from aiace_node.geometry.distance import Field, coverage, signed_distance
from aiace_node.geometry.image import Floats, Grid, Mask
from aiace_node.geometry.region import nearest_on_outline, to_outline, to_region
from aiace_node.geometry.structure import Polygon
from aiace_node.models.manifest import EditorManifest
from aiace_node.models.unet import EDITOR_HINTS, ct_channels

_SMALLEST_SIDE_MM = 24.0
_SMALL_SIDE_MM, _LARGE_SIDE_MM = 52.0, 100.0
_SMALL_STRUCTURE_MM, _THIN_MM = 130.0, 3.0
_EMPTY_SLICE_ERROR_MM = 0.5
_BAND_PIXELS = 4.0
_AREA_SIGNS: dict[Kind, int] = {"inside": 1, "outside": -1}


class _Hint(IntEnum):
    """The network's inputs after the CT's windows, in order."""

    PIXEL_SIZE = 0
    OUTLINE = 1
    DEPTH = 2
    NEAR_NEW_CLICK = 3
    NEW_CLICK = 4
    EARLIER_CLICKS = 5
    AREA_CLICKS = 6
    PROPOSAL = 7
    PROPOSED_CHANGE = 8
    CARRIED_DISTANCE = 9
    OUTLINE_AHEAD = 10
    CT_BEHIND = 11
    CT_AHEAD = 12


@dataclass(frozen=True)
class Gesture:
    """One click or stroke, and the earlier marks that still count."""

    earlier: Sequence[Mark]
    new: Sequence[Mark]
    error_mm: float
    is_on_outline: bool
    reach: Floats
    """Two (x, y) corners. Nothing beyond the square round them may change."""
    zoom: float
    """1, except in training."""

    @classmethod
    def on(
        cls, plane: Plane, earlier: Sequence[Mark], new: Sequence[Mark], zoom: float
    ) -> "Gesture":
        clicks, is_boundary = points(new), new[0].kind == "boundary"
        gap_mm = float(nearest_on_outline(plane.polygons, clicks)[0].max())
        # An inside or outside click is in the middle of the error.
        error_mm = gap_mm * (1 if is_boundary else 2) if plane.polygons else _EMPTY_SLICE_ERROR_MM
        far_mm = reach_mm(error_mm, plane.polygons) / zoom
        reach = np.array([clicks.min(axis=0) - far_mm, clicks.max(axis=0) + far_mm])
        is_on_outline = is_boundary and gap_mm <= ON_OUTLINE_PIXELS * plane.pixel_mm
        return cls(earlier, new, error_mm, is_on_outline, reach, zoom)


@dataclass(frozen=True)
class Handover:
    """What one slice tells the next about an edit that is being carried along z."""

    before: Sequence[Polygon]
    after: Sequence[Polygon]
    carried_mm: float
    """From the clicked slice to the next; negative towards the feet."""
    ahead: Sequence[Polygon]
    """The outline on the slice after the next."""
    is_ahead_locked: bool


@dataclass(frozen=True)
class View:
    """The network's input, with what is needed to turn its answer into an outline."""

    plane: Plane
    window: Grid
    inputs: Tensor
    before: Field
    """Signed distance to the present outline, in the window's pixels."""
    anchors: Mask
    """Where the user has asked for outline, so that a new island or hole there is meant."""

    @property
    def prior(self) -> Field:
        """The present outline as logits. The network adds to them, so doing nothing is easy."""
        return self.before.clip(-_BAND_PIXELS, _BAND_PIXELS)


def reach_mm(error_mm: float, polygons: Sequence[Polygon]) -> float:
    """How far, along x and along y, a click that corrects this much may change the outline.

    A small organ is best redrawn whole. On a large one, far parts say little about each other. A
    thin wall would be lost in a wide window's pixels.
    """
    factor = 12
    if polygons:
        region = to_region(polygons)
        if 2 * region.area < _THIN_MM * region.length:
            factor = 2
        elif np.ptp(np.concatenate(polygons), axis=0).max() > _SMALL_STRUCTURE_MM:
            factor = 6
    return min(30 + factor * error_mm, 160)


def view_of_gesture(plane: Plane, gesture: Gesture, manifest: EditorManifest) -> View:
    window = _frame(plane.polygons, gesture, manifest)
    before = signed_distance(plane.polygons, window)
    to_new = _pixels_to(points(gesture.new), window)
    to_earlier = _pixels_to(points(gesture.earlier, "boundary"), window)
    hints = {
        _Hint.NEW_CLICK: _spot(to_new) * (gesture.new[0].kind == "boundary"),
        _Hint.EARLIER_CLICKS: _spot(to_earlier),
        **_proposal(_pulled(before, points(gesture.new, "boundary"), window), before),
    }
    inputs = _inputs(plane.hu(window), window, before, gesture, to_new, hints, manifest)
    return View(plane, window, inputs, before, np.minimum(to_new, to_earlier) < 2)


def view_of_neighbour(
    plane: Plane, gesture: Gesture, last: Handover, manifest: EditorManifest
) -> View:
    window = _frame([*plane.polygons, *last.after], gesture, manifest)
    before, last_before, last_after = (
        signed_distance(polygons, window) for polygons in (plane.polygons, last.before, last.after)
    )
    clicks = points([*gesture.earlier, *gesture.new], "boundary")
    hints = {
        _Hint.EARLIER_CLICKS: _spot(_pixels_to(clicks, window)),
        **_proposal(last_after, last_before),
        _Hint.CARRIED_DISTANCE: np.full_like(before, np.sqrt(abs(last.carried_mm) / 4)),
        _Hint.OUTLINE_AHEAD: (coverage(last.ahead, window) * 2 - 1) * (1 + last.is_ahead_locked),
    }
    hu = plane.hu(window, int(np.sign(last.carried_mm)))
    to_new = _pixels_to(points(gesture.new), window)
    inputs = _inputs(hu, window, before, gesture, to_new, hints, manifest)
    return View(plane, window, inputs, before, (last_after > 1) & (last_before < 0))


def _frame(polygons: Sequence[Polygon], gesture: Gesture, manifest: EditorManifest) -> Grid:
    """The smallest square within reach that shows the clicks and the outline round them."""
    low, high = first, last = gesture.reach
    outline = shapely.get_coordinates(shapely.clip_by_rect(to_outline(polygons), *first, *last))
    if len(outline):
        shown = np.concatenate([outline, points(gesture.new)])
        margin = (5 + 0.6 * gesture.error_mm + 0.08 * np.ptp(shown, axis=0).max()) / gesture.zoom
        low = np.maximum(shown.min(axis=0) - margin, first)
        high = np.minimum(shown.max(axis=0) + margin, last)
    side = max(float((high - low).max()), _SMALLEST_SIDE_MM)
    slack = np.maximum(last - first - side, 0) / 2
    centre = np.clip((low + high) / 2, (first + last) / 2 - slack, (first + last) / 2 + slack)
    # Few pixels keep a small structure quick, and more keep a large one's detail.
    stride = 2 ** (len(manifest.widths) - 1)
    pixels = manifest.window_pixels + stride * (
        2 * (side > _LARGE_SIDE_MM) - (side < _SMALL_SIDE_MM)
    )
    x_mm, y_mm = centre - side / 2 + side / pixels / 2
    return Grid((x_mm, y_mm), (side / pixels, side / pixels), pixels, pixels, np.zeros(1))


def _inputs(
    hu: Tensor,
    window: Grid,
    before: Field,
    gesture: Gesture,
    to_new: Field,
    hints: dict[_Hint, Field],
    manifest: EditorManifest,
) -> Tensor:
    ct = 2 * ct_channels(hu, manifest.windows_hu).numpy()
    inputs = np.zeros((ct.shape[1] + EDITOR_HINTS, *before.shape), dtype=np.float32)
    inputs[: ct.shape[1]], channels = ct[0], inputs[ct.shape[1] :]
    pixel_mm = window.spacing_mm[0]
    channels[_Hint.PIXEL_SIZE] = np.log(pixel_mm)
    channels[_Hint.OUTLINE] = np.tanh(before / 2)
    channels[_Hint.DEPTH] = np.tanh(before * (pixel_mm / max(gesture.error_mm, 0.5) / 2))
    channels[_Hint.NEAR_NEW_CLICK] = np.exp(-to_new / 12)
    channels[_Hint.CT_BEHIND], channels[_Hint.CT_AHEAD] = (ct[1:] - ct[0]).sum(axis=1) * 0.7
    marks = [*gesture.earlier, *gesture.new]
    for kind, sign in _AREA_SIGNS.items():
        if any(mark.kind == kind for mark in marks):
            channels[_Hint.AREA_CLICKS] += sign * _spot(_pixels_to(points(marks, kind), window))
    for index, hint in hints.items():
        channels[index] = hint
    return torch.from_numpy(inputs)


def _pixels_to(xy_mm: Floats, window: Grid) -> Field:
    column, row = window.to_pixels(xy_mm).astype(np.float32).T[:, :, None, None]
    index = np.arange(window.rows, dtype=np.float32)
    squared = (index - column) ** 2 + (index[:, None] - row) ** 2
    return np.asarray(np.sqrt(squared.min(axis=0, initial=1e4)))


def _proposal(after: Field, before: Field) -> dict[_Hint, Field]:
    """A first guess, which the network may follow: an outline, and what is new about it."""
    return {
        _Hint.PROPOSAL: np.tanh(after / _BAND_PIXELS),
        _Hint.PROPOSED_CHANGE: np.tanh((after - before) / _BAND_PIXELS),
    }


def _pulled(before: Field, clicks: Floats, window: Grid) -> Field:
    """The outline, drawn towards the clicks with no regard for the image."""
    pull, weight = np.zeros_like(before), np.zeros_like(before)
    for click in clicks:
        column, row = window.to_pixels(click).round().astype(int).clip(0, window.rows - 1)
        gap = before[row, column].clip(-20, 20)
        share = np.exp(-((_pixels_to(click[None], window) / (2 * abs(gap) + 4)) ** 2))
        pull, weight = pull + gap * share, weight + share
    return np.asarray(before - pull / np.maximum(weight, 1))


def _spot(pixels: Field) -> Field:
    return np.maximum(2 - pixels / 2, 0)
