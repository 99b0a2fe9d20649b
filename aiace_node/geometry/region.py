"""Exact set operations on one plane's polygons. Vertices that they do not cut stay bit for bit."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry as Region

from aiace_node.geometry.image import Floats
from aiace_node.geometry.structure import Polygon

__all__ = [
    "Region",
    "change_within",
    "is_simple",
    "nearest_on_outline",
    "to_outline",
    "to_polygons",
    "to_region",
]


def to_region(polygons: Sequence[Polygon]) -> Region:
    """The even-odd area, whatever keyholes and self-crossings the polygons have."""
    areas = [_area(polygon) for polygon in polygons if len(polygon) > 2]
    return reduce(shapely.symmetric_difference, areas) if areas else shapely.Polygon()


def to_outline(polygons: Sequence[Polygon]) -> Region:
    """The polygons as closed lines."""
    lines = [shapely.LineString(np.concatenate([polygon, polygon[:1]])) for polygon in polygons]
    return shapely.GeometryCollection(lines)


def is_simple(polygons: Sequence[Polygon]) -> bool:
    """No polygon crosses or touches itself or another."""
    return bool(shapely.MultiLineString(list(shapely.get_parts(to_outline(polygons)))).is_simple)


def to_polygons(region: Region) -> list[Polygon]:
    rings = shapely.get_rings(shapely.get_parts(region))
    return [shapely.get_coordinates(ring)[:-1] for ring in rings]


def change_within(
    polygons: Sequence[Polygon], zone: Region, change: Callable[[Region], Region]
) -> list[Polygon]:
    """Apply a change that does nothing outside `zone`.

    Polygons that it does not touch are returned as they came, in their order and winding.
    """
    low, high = np.reshape(zone.bounds, (2, 2))
    near: list[Polygon] = []
    far: list[Polygon] = []
    for polygon in polygons:
        overlaps = (polygon.min(axis=0) <= high).all() and (polygon.max(axis=0) >= low).all()
        (near if overlaps else far).append(polygon)
    originals = {_vertex_set(polygon): polygon for polygon in near}
    changed = to_polygons(change(to_region(near)))
    return [*(originals.get(_vertex_set(polygon), polygon) for polygon in changed), *far]


def nearest_on_outline(polygons: Sequence[Polygon], points: Floats) -> tuple[Floats, Floats]:
    """For each (x, y) point, its distance to the outline and the outline's nearest point."""
    if not polygons or not len(points):
        return np.full(len(points), np.inf), points
    outline = to_outline(polygons)
    ends = shapely.get_coordinates(shapely.shortest_line(outline, shapely.points(points)))[::2]
    return np.hypot(*(ends - points).T), ends


def _area(polygon: Polygon) -> Region:
    area = shapely.Polygon(polygon)
    if area.is_valid:
        return area
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(area)))
    return shapely.MultiPolygon([part for part in parts if isinstance(part, shapely.Polygon)])


def _vertex_set(polygon: Polygon) -> bytes:
    return np.unique(polygon[:, 0] + 1j * polygon[:, 1]).tobytes()
