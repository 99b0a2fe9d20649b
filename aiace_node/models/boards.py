"""Solid boards: level ones in the pixels, and those at any angle that an outline has taken in.

Skin flattens on a couch, but it rounds off towards the sides. A board's underside is straight and
ends in two square corners.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np
import shapely

from aiace_node.geometry.image import AIR_HU, Floats, Grid, Hounsfield, Image
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.models.densities import DENSE_HU, ROOM_AIR_HU, SKIN_HU

_STRAIGHT_MM, _STRAIGHT_WITHIN_MM = 80.0, 1.5
_THINNEST_MM, _THICKEST_MM = 5, 60
_BEYOND_MM = 30
_LONG_MM = 25
_SQUARE_MM = 3
"""How far a board's end may lean, and how deep its faces are blurred."""
_EVEN_HU = 40
_OVERHANG_MM = 16.0
_PATIENT_MM = 30.0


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


def erase_level_boards(hu: Hounsfield, pixel_mm: float) -> None:
    """Turn flat couch tops and base plates to air, on whichever side the patient lies."""
    dense = hu > DENSE_HU
    overhang, deepest, tall = (
        round(mm / pixel_mm) for mm in (_OVERHANG_MM, _THICKEST_MM, _PATIENT_MM)
    )
    for turned, axis in ((hu, 2), (hu.mT, 1)):
        widths = dense.view(np.uint8).sum(axis=axis, dtype=np.int16)
        for view, width in ((turned, widths), (turned[:, ::-1], widths[:, ::-1])):
            # Going down the rows, a board starts suddenly, and the patient has come before it.
            top = np.minimum(width[:, 4:-1], width[:, 5:])
            starts = (top - width[:, 2:-3] >= 2 * overhang) & (top > 6 * overhang)
            starts &= np.cumsum(width > overhang, axis=1)[:, :-5] >= tall
            for index, row in np.argwhere(starts).tolist():
                _erase_if_board(
                    view[index, row : row + 4], view[index, row + 4 :][:deepest], overhang
                )


def _erase_if_board(above: Hounsfield, rows: Hounsfield, overhang: int) -> None:
    """A board is one even slab from the first of `rows`, with room air above both its ends."""
    dense = rows > DENSE_HU
    solid = np.flatnonzero(dense[0])
    if len(solid) == 0:
        return
    # Screw and pin holes do not end a board.
    ends = np.concatenate([[-1], np.flatnonzero(solid[1:] - solid[:-1] > 4), [len(solid) - 1]])
    longest = (ends[1:] - ends[:-1]).argmax()
    run = slice(solid[ends[longest] + 1], solid[ends[longest + 1]] + 1)
    bare = (above[0, run] < ROOM_AIR_HU) & (above[2, run] < SKIN_HU)
    third = len(bare) // 3
    if third < 2 * overhang or min(bare[:third].sum(), bare[-third:].sum()) < overhang:
        return
    # Dark lungs over a flat back look the same, but have a chest wall beyond them.
    if min(bare.argmax(), bare[::-1].argmax()) >= overhang:
        return
    cover = dense[:, run].mean(axis=1)
    depth = int((cover < 0.9).argmax())
    if depth == 0 or cover[depth : depth + 2].min() > 0.3:
        return
    # The rows at its faces share pixels with air or skin. Between them, a body is never so even.
    inner = rows[1 : depth - 1, run]
    if depth <= 3 or (np.abs(inner - np.median(inner[:, bare])) < 60).mean() > 0.8:
        rows[: depth + 1, run] = AIR_HU
