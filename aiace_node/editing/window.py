"""What the network is shown: a square window, scaled to the error that a click points out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from torch import Tensor

from aiace_node.editing.marks import Mark, points
from aiace_node.geometry.distance import Field, signed_distance
from aiace_node.geometry.image import Floats, Grid, Mask
from aiace_node.geometry.region import nearest_on_outline, to_outline
from aiace_node.geometry.structure import Polygon
from aiace_node.models.manifest import EditorManifest
from aiace_node.models.resample import resample
from aiace_node.models.unet import EDITOR_HINTS, ct_channels

_SMALLEST_SIDE_MM = 28.0
_EMPTY_SLICE_ERROR_MM = 4.0
_BAND_PIXELS = 4.0


@dataclass(frozen=True)
class Plane:
    """One CT slice and the structure's outline on it."""

    grid: Grid
    hu: NDArray[Any]
    polygons: Sequence[Polygon]

    @property
    def pixel_mm(self) -> float:
        return min(self.grid.spacing_mm)


@dataclass(frozen=True)
class View:
    """The network's input, with what is needed to turn its answer into an outline."""

    window: Grid
    reach: Floats
    """Two (x, y) corners, round the window. Nothing beyond them may change."""
    inputs: Tensor
    before: Field
    """Signed distance to the present outline, in the window's pixels."""
    anchors: Mask
    """Where the user has asked for outline, so that a new island or hole there is meant."""

    @property
    def prior(self) -> Field:
        """The present outline as logits. The network adds to them, so doing nothing is easy."""
        return self.before.clip(-_BAND_PIXELS, _BAND_PIXELS)


def reach_mm(error_mm: float) -> float:
    """How far, along x and along y, a click that corrects this much may change the outline."""
    return min(36 + 5 * error_mm, 150)


def view_of_clicks(
    plane: Plane,
    earlier: Sequence[Mark],
    new: Sequence[Mark],
    manifest: EditorManifest,
    zoom: float = 1.0,
) -> View:
    """`new` is one gesture. Training varies `zoom`."""
    error_mm = float(nearest_on_outline(plane.polygons, points(new))[0].max())
    if not plane.polygons:
        error_mm = _EMPTY_SLICE_ERROR_MM
    elif new[0].kind != "boundary":
        error_mm *= 2  # Such a click is in the middle of the error.
    clicks, far_mm = points(new), reach_mm(error_mm) / zoom
    reach = np.array([clicks.min(axis=0) - far_mm, clicks.max(axis=0) + far_mm])
    window = _frame(plane.polygons, clicks, reach, error_mm, zoom, manifest.window_pixels)
    before = signed_distance(plane.polygons, window)
    to_new, to_earlier = (
        _pixels_to(points(new), window),
        _pixels_to(points(earlier, "boundary"), window),
    )
    inside, outside = (
        _pixels_to(points([*earlier, *new], k), window) for k in ("inside", "outside")
    )
    hints = {
        2: np.tanh(before * (window.spacing_mm[0] / max(error_mm, 0.5) / 2)),
        3: np.exp(-to_new / 12),
        4: _spot(to_new) * (new[0].kind == "boundary"),
        5: _spot(to_earlier),
        6: _spot(inside) - _spot(outside),
        **_proposal(_pulled(before, points(new, "boundary"), window), before),
    }
    anchors = np.minimum(to_new, to_earlier) < 2
    return View(window, reach, _inputs(plane, window, before, hints, manifest), before, anchors)


def view_of_neighbour(plane: Plane, edited: View, after: Field, manifest: EditorManifest) -> View:
    """For a slice next to one whose outline has just gone from `edited.before` to `after`."""
    before = signed_distance(plane.polygons, edited.window)
    hints = {2: np.tanh(before / 10), **_proposal(after, edited.before)}
    inputs = _inputs(plane, edited.window, before, hints, manifest)
    return View(edited.window, edited.reach, inputs, before, (after > 1) & (edited.before < 0))


def _frame(
    polygons: Sequence[Polygon],
    clicks: Floats,
    reach: Floats,
    error_mm: float,
    zoom: float,
    pixels: int,
) -> Grid:
    """The smallest square within reach that shows the clicks and the outline round them."""
    low, high = first, last = reach
    outline = shapely.get_coordinates(shapely.clip_by_rect(to_outline(polygons), *first, *last))
    if len(outline):
        shown = np.concatenate([outline, clicks])
        margin = (5 + 0.6 * error_mm + 0.08 * np.ptp(shown, axis=0).max()) / zoom
        low = np.maximum(shown.min(axis=0) - margin, first)
        high = np.minimum(shown.max(axis=0) + margin, last)
    side = max(float((high - low).max()), _SMALLEST_SIDE_MM)
    slack = np.maximum(last - first - side, 0) / 2
    centre = np.clip((low + high) / 2, (first + last) / 2 - slack, (first + last) / 2 + slack)
    x_mm, y_mm = centre - side / 2 + side / pixels / 2
    return Grid((x_mm, y_mm), (side / pixels, side / pixels), pixels, pixels, np.zeros(1))


def _inputs(
    plane: Plane, window: Grid, before: Field, hints: dict[int, Field], manifest: EditorManifest
) -> Tensor:
    channels = np.zeros((EDITOR_HINTS, *before.shape), dtype=np.float32)
    channels[0] = np.log(window.spacing_mm[0])
    channels[1] = np.tanh(before / 2)
    for index, hint in hints.items():
        channels[index] = hint
    hu = resample(torch.from_numpy(plane.hu), plane.grid.axes_mm[1:], window.axes_mm[1:])
    return torch.cat(
        [2 * ct_channels(hu[None], manifest.windows_hu)[0], torch.from_numpy(channels)]
    )


def _pixels_to(xy_mm: Floats, window: Grid) -> Field:
    column, row = window.to_pixels(xy_mm).astype(np.float32).T[:, :, None, None]
    index = np.arange(window.rows, dtype=np.float32)
    squared = (index - column) ** 2 + (index[:, None] - row) ** 2
    return np.asarray(np.sqrt(squared.min(axis=0, initial=1e4)))


def _proposal(after: Field, before: Field) -> dict[int, Field]:
    """A first guess, which the network may follow: an outline, and what is new about it."""
    return {7: np.tanh(after / _BAND_PIXELS), 8: np.tanh((after - before) / _BAND_PIXELS)}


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
