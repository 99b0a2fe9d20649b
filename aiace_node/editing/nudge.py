"""A click on the present outline: a step of under a pixel towards what the network would draw."""

from collections.abc import Sequence

import numpy as np
import shapely

from aiace_node.editing.pins import pin
from aiace_node.geometry.image import Floats
from aiace_node.geometry.region import (
    Region,
    is_simple,
    nearest_on_outline,
    to_outline,
    to_polygons,
    to_region,
)
from aiace_node.geometry.structure import Polygon

_STEP_PIXELS = 0.8
_TOLERANCE_PIXELS = 0.02
_MOST_WORK = 500_000
"""Vertices to move, times all vertices. A denser outline than this is only pinned."""


def nudge(
    polygons: Sequence[Polygon],
    wanted: Sequence[Polygon],
    pins: Floats,
    pixel_mm: float,
    reach: Floats,
) -> list[Polygon]:
    """Repeated, it wears away a lump that hangs on at the very point that is clicked."""
    step_mm, still = _STEP_PIXELS * pixel_mm, pin(polygons, pins, pixel_mm, reach)
    near = [((p > reach[0] + step_mm) & (p < reach[1] - step_mm)).all(axis=1) for p in polygons]
    far = [polygon for polygon, some in zip(polygons, near, strict=True) if not some.any()]
    moved = [polygon.copy() for polygon, some in zip(polygons, near, strict=True) if some.any()]
    work = sum(map(np.count_nonzero, near)) * sum(map(len, polygons))
    if not 0 < work < _MOST_WORK or not is_simple(moved):
        return still
    for polygon, some in zip(moved, filter(np.any, near), strict=True):
        gaps_mm, nearest = nearest_on_outline(wanted, polygon[some])
        share = np.where(gaps_mm > step_mm / 4, step_mm / gaps_mm.clip(step_mm), 0)
        polygon[some] += (nearest - polygon[some]) * share[:, None]
    if not is_simple(moved) or not all(to_region([polygon]).area for polygon in moved):
        # Where vertices have passed each other, they leave slivers.
        rings = to_polygons(to_region(moved))
        moved = [ring for ring in rings if shapely.Polygon(ring).area > pixel_mm**2 / 2]
    if not moved or not is_simple(moved):
        return still
    moved = pin([*moved, *far], pins, pixel_mm, reach)

    def within_reach(these: Sequence[Polygon]) -> Region:
        lines = shapely.clip_by_rect(to_outline(these), *reach.ravel())
        return shapely.simplify(lines, _TOLERANCE_PIXELS * pixel_mm, preserve_topology=False)

    moved_mm = shapely.hausdorff_distance(within_reach(polygons), within_reach(moved), 0.25)
    is_slight = moved_mm < (1 - 4 * _TOLERANCE_PIXELS) * pixel_mm
    return moved if is_slight else still
