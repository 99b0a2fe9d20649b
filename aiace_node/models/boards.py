"""Solid boards that an outline has taken in: at any angle, and narrower than the patient too.

Skin flattens on a couch, but it rounds off towards the sides. A board's underside is straight and
ends in two square corners.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
import shapely

from aiace_node.geometry.image import Floats, Grid, Image
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.structure import Contours, Polygon

_STRAIGHT_MM, _STRAIGHT_WITHIN_MM = 80.0, 1.5
_THINNEST_MM, _THICKEST_MM = 5, 60
_BEYOND_MM = 30
_LONG_MM = 25
_SQUARE_MM = 3
"""How far a board's end may lean, and how deep its faces are blurred."""
_EVEN_HU = 40


class Board(NamedTuple):
    slice_index: int
    corners: Polygon
    is_even: bool
    """Of one material throughout, as no part of a patient is."""


def boards_within(contours: Contours, ct: Image) -> list[Board]:
    """A board is long, so a few slices are tried, and it is followed from those that show it."""
    z_mm = ct.grid.z_mm.tolist()

    def on(index: int) -> list[Board]:
        outlines = contours.get(z_mm[index], [])
        found = (_board_above(edge, outlines, ct, index) for edge in _straight_edges(outlines))
        return list(filter(None, found))

    boards: list[Board] = []
    followed_to = -1
    for tried in range(0, len(z_mm), max(round(_LONG_MM / ct.grid.steps_mm[0]), 1)):
        if tried > followed_to and (
            upwards := list(takewhile(bool, map(on, range(tried, len(z_mm)))))
        ):
            run = [*takewhile(bool, map(on, range(tried - 1, followed_to, -1))), *upwards]
            followed_to = tried + len(upwards)
            if len(run) >= min(_LONG_MM / ct.grid.steps_mm[0], len(z_mm)):
                boards += chain(*run)
    return boards


def _straight_edges(outlines: Sequence[Polygon]) -> Iterator[Floats]:
    """Each with the inside on its left."""
    for outline in outlines:
        ring = shapely.LinearRing(outline)
        corners = shapely.get_coordinates(
            ring.simplify(_STRAIGHT_WITHIN_MM, preserve_topology=False)
        )
        corners = corners if shapely.is_ccw(ring) else corners[::-1]
        for edge in np.flatnonzero(np.hypot(*np.diff(corners, axis=0).T) > _STRAIGHT_MM):
            yield corners[edge : edge + 2]


def _board_above(edge: Floats, outlines: Sequence[Polygon], ct: Image, index: int) -> Board | None:
    start, length_mm = edge[0], np.hypot(*(edge[1] - edge[0]))
    along = (edge[1] - start) / length_mm
    axes = np.array([along, (-along[1], along[0])])
    beneath = ct.grid.to_pixels(edge.mean(axis=0) - _SQUARE_MM * axes[1])
    if not ((beneath > 0) & (beneath < ct.grid.shape[:0:-1])).all():
        return None  # That is the image's border.
    # Rows of 1 mm pixels that run along the edge, and count inwards from it.
    columns = round(length_mm) + 2 * _BEYOND_MM
    turned = Grid((-_BEYOND_MM, 0), (1, 1), _THICKEST_MM + _BEYOND_MM, columns, ct.grid.z_mm)
    gap = ~rasterise_slice([(outline - start) @ axes.T for outline in outlines], turned)
    gap[:, [0, -1]] = True
    middle = columns // 2
    ends = np.array([middle - gap[:, middle::-1].argmax(1), middle + gap[:, middle:].argmax(1)])
    first, last = ends[:, _SQUARE_MM]
    leaning_mm = np.abs(ends - ends[:, [_SQUARE_MM]]).max(axis=0)
    thickness = _SQUARE_MM + int((leaning_mm[_SQUARE_MM:] > _SQUARE_MM).argmax())
    if not (_THINNEST_MM < thickness <= _THICKEST_MM and 0 < first < last < columns - 1):
        return None
    is_sudden = leaning_mm[thickness + _SQUARE_MM] > 4 * _SQUARE_MM
    bears_patient = (~gap[thickness + _SQUARE_MM]).sum() > _BEYOND_MM
    if not (is_sudden and bears_patient and last - first > _STRAIGHT_MM):
        return None

    def rectangle(margin_mm: float, top_mm: float) -> Polygon:
        left, right = turned.x_mm[first] - margin_mm, turned.x_mm[last] + margin_mm
        corners = [(left, -margin_mm), (right, -margin_mm), (right, top_mm), (left, top_mm)]
        return np.asarray(start + np.array(corners) @ axes)

    core = rectangle(-_SQUARE_MM, max(thickness - _SQUARE_MM, 2 * _SQUARE_MM))
    hu = ct.voxels[index][rasterise_slice([core], ct.grid)]
    is_even = hu.size > 0 and (np.abs(hu - np.median(hu)) < _EVEN_HU).mean() > 0.9
    return Board(index, rectangle(_SQUARE_MM, thickness), bool(is_even))
