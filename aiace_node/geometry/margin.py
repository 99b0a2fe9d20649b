"""Margins in true millimetres, however thick or uneven the slices are.

Each slice's signed distance to its outline is blended towards its neighbours', which gives the
shape between the slices. The margin's ellipsoid is swept over that shape, one cross-section at
a time.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import shapely

from aiace_node.geometry.distance import Field, signed_distance
from aiace_node.geometry.image import Floats, Grid
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.geometry.trace import trace_slice

_FAR_MM = 1e4
_TOLERANCE_MM = 0.03
_STEEP = 3.0
_LATITUDES = np.sin(np.radians([22.5, 45, 67.5, 90]))


class Margin(NamedTuple):
    """How far each side moves out, in millimetres. All are at least 0, or all at most 0."""

    left: float = 0
    right: float = 0
    posterior: float = 0
    anterior: float = 0
    superior: float = 0
    inferior: float = 0


def add_margin(contours: Contours, margin: Margin, grid: Grid) -> dict[float, list[Polygon]]:
    """Grow or shrink `contours`, which lie on `grid`'s slices. The result stays in the image.

    A structure ends half a slice beyond its last outline. One that reaches the end of the scan is
    taken to go on, so it does not shrink from there.
    """
    planes = {i: p for z, p in contours.items() if p and (i := grid.slice_at(z)) is not None}
    if not planes:
        return {}
    shrinks = min(margin) < 0
    lattice = _lattice(planes, max(*margin[:4], 0))
    fields = {index: signed_distance(plane, lattice) for index, plane in planes.items()}
    nothing = np.full((lattice.rows, lattice.columns), -_FAR_MM, np.float32)
    stack = [fields.get(index, nothing) for index in range(len(grid.z_mm))]
    if shrinks:
        # What is outside grows inwards, so it is the opposite side that moves.
        margin = Margin(*(-margin[side ^ 1] for side in range(6)))

    _, rows, columns = lattice.box(
        (*grid.to_mm((-0.5, -0.5)), 0), (*grid.to_mm((grid.columns - 0.5, grid.rows - 0.5)), 0)
    )
    in_image = lattice.crop((slice(None), rows, columns))
    slope = lru_cache(maxsize=64)(partial(_slope, stack, grid.z_mm))
    result = {}
    for index, z_mm in enumerate(grid.z_mm):
        sections = _cross_sections(z_mm, margin, grid.z_mm)
        if not (index in planes if shrinks else any(nearest in planes for nearest, *_ in sections)):
            continue
        grown = nothing.copy()
        for nearest, off_mm, scale in sections:
            if shrinks or nearest in planes:
                field = stack[nearest] + abs(off_mm) * slope(nearest, 1 if off_mm > 0 else -1)
                _sweep(-field if shrinks else field, [scale * side for side in margin[:4]], grown)
        if polygons := trace_slice((-grown if shrinks else grown)[rows, columns], in_image):
            result[float(z_mm)] = polygons
    return result


def _lattice(planes: dict[int, Sequence[Polygon]], reach_mm: float) -> Grid:
    """1 mm pixels round the structure and its margin."""
    vertices = np.concatenate([polygon for plane in planes.values() for polygon in plane])
    low = np.floor(vertices.min(axis=0) - reach_mm) - 2
    columns, rows = np.ceil(vertices.max(axis=0) + reach_mm - low).astype(int) + 3
    return Grid((float(low[0]), float(low[1])), (1.0, 1.0), int(rows), int(columns), np.zeros(1))


def _cross_sections(
    z_mm: float, margin: Margin, slices_mm: Floats
) -> list[tuple[int, float, float]]:
    """Heights whose margin reaches `z_mm`: (nearest slice, offset from it, share of margin)."""
    borders_mm = (slices_mm[1:] + slices_mm[:-1]) / 2
    landmarks_mm = np.concatenate([slices_mm, borders_mm - 1e-3, borders_mm + 1e-3]) - z_mm
    heights_mm, scales = [np.array([z_mm])], [np.ones(1)]
    for reach_mm in filter(None, (-margin.superior, margin.inferior)):
        shares = landmarks_mm / reach_mm
        shares = np.concatenate([shares[(shares > 0) & (shares < 1)], _LATITUDES])
        heights_mm.append(z_mm + shares * reach_mm)
        scales.append(np.sqrt(1 - shares**2))
    at_mm = np.concatenate(heights_mm)
    nearest = np.searchsorted(borders_mm, at_mm)
    columns = nearest, at_mm - slices_mm[nearest], np.concatenate(scales)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _slope(stack: list[Field], slices_mm: Floats, index: int, way: int) -> Field:
    """How the signed distance changes per millimetre, up (1) or down (-1) from a slice."""

    def towards(other: int) -> tuple[Field, Field]:
        """And how far to trust it: a steep one leads to another part of the structure, or none."""
        slope = (stack[other] - stack[index]) / abs(float(slices_mm[other] - slices_mm[index]))
        return slope, (2 - np.abs(slope) / _STEEP).clip(0, 1)

    if not 0 <= index + way < len(stack):
        return np.zeros_like(stack[index])
    slope, trust = towards(index + way)
    slope *= trust
    if trust.min() < 1 and 0 <= index - way < len(stack):
        # Where the structure ends, it goes on tapering as it did.
        taper, taper_trust = towards(index - way)
        slope -= (1 - trust) * taper_trust * taper.clip(0, None)
    return slope


def _sweep(field: Field, sides_mm: Sequence[float], into: Field) -> None:
    """Add to `into` the shape grown in its plane: left, right, back and front."""
    if len(set(sides_mm)) == 1:
        np.maximum(into, field + sides_mm[0], out=into)
        return
    for x, y, radius in _discs(*(round(side, 2) for side in sides_mm)):
        to, source = zip(*map(_shift, (y, x), field.shape), strict=True)
        np.maximum(into[to], field[source] + radius, out=into[to])


@lru_cache(maxsize=1024)
def _discs(left: float, right: float, back: float, front: float) -> list[tuple[int, int, float]]:
    """Discs (x, y, radius) on whole millimetres that together make four quarter ellipses.

    One with a negative radius lies beyond the edge, and carries it the last fraction of a pixel.
    """
    angles = np.linspace(0, 2 * np.pi, 129)
    cos, sin = np.cos(angles), np.sin(angles)
    edge = np.c_[cos * np.where(cos > 0, left, right), sin * np.where(sin > 0, back, front)]
    x, y = np.mgrid[
        -math.ceil(right) : math.ceil(left) + 1, -math.ceil(front) : math.ceil(back) + 1
    ].reshape(2, -1)
    radii = np.asarray(shapely.distance(shapely.LineString(edge), shapely.points(x, y)))
    radii[~shapely.contains_xy(shapely.Polygon(edge), x, y)] *= -1
    discs = []
    while radii.max() > -1:
        best = radii.argmax()
        discs.append((int(x[best]), int(y[best]), float(radii[best])))
        radii[radii + np.hypot(x - x[best], y - y[best]) <= radii[best] + _TOLERANCE_MM] = -1
    return discs


def _shift(by: int, length: int) -> tuple[slice, slice]:
    """Where an axis moved by so many pixels lands, and the part of it that does."""
    kept = max(length - abs(by), 0)
    return slice(max(by, 0), max(by, 0) + kept), slice(max(-by, 0), max(-by, 0) + kept)
