"""The guarantees, in plain geometry: whatever the network said, the outline obeys the clicks."""

from collections.abc import Sequence

import numpy as np
import shapely

from aiace_node.editing.marks import Mark
from aiace_node.geometry.image import Floats
from aiace_node.geometry.region import (
    Region,
    change_within,
    is_simple,
    nearest_on_outline,
    to_outline,
    to_region,
)
from aiace_node.geometry.structure import Polygon

ON_OUTLINE_PIXELS = 0.5
_SLACK_PIXELS = 0.3
"""A hand is less steady than this, so within it the image decides."""
_ANY_DRAG_MM = 20.0
"""Only a large structure is dragged further than this."""
_NECK_PIXELS = 0.05
_SEED_PIXELS = 3.0
_DOT_PIXELS = 1.2


def pin(
    polygons: Sequence[Polygon], pins: Floats, pixel_mm: float, reach: Floats | None = None
) -> list[Polygon]:
    """Make the outline pass within half a pixel of every pin.

    For the pins between the two corners of `reach`, nothing beyond those corners moves.
    """
    result = list(polygons)
    if len(pins) and not result:
        result = [_seed(pins, pixel_mm)]
    slack_mm = _SLACK_PIXELS * pixel_mm
    apart_mm, nearest = nearest_on_outline(result, pins)
    held = apart_mm <= slack_mm * 1.01
    if held.all():
        return result
    room_mm = np.full(len(pins), np.inf)
    if reach is not None:
        to_edge_mm = np.minimum(pins - reach[0], reach[1] - pins).min(axis=1)
        room_mm[to_edge_mm > 0] = to_edge_mm[to_edge_mm > 0]
    for index in np.flatnonzero(~held)[::-1]:
        (gap_mm,), (start,) = nearest_on_outline(result, pins[[index]])
        if _is_another_piece(result, pins, pins[index], gap_mm):
            room_mm[index] = 0  # So that it gets an islet.
            continue
        if gap_mm > slack_mm:
            length_mm = min(max(3 * gap_mm, 5 * pixel_mm), room_mm[index] - gap_mm)
            if length_mm < pixel_mm:
                continue
            end = pins[index] + (start - pins[index]) * slack_mm / gap_mm
            result, start = drag(result, start, end, length_mm, nearest[held]), end
        nearest[index], held[index] = start, True
    # A drag that folded the outline over can bury a pin. A spur cannot, so this always ends well.
    missed = nearest_on_outline(result, pins)[0] > (_SLACK_PIXELS + 0.1) * pixel_mm
    for point, free_mm in zip(pins[missed], room_mm[missed], strict=True):
        result = _spur(result, point, pixel_mm, free_mm)
    return result


def drag(
    polygons: Sequence[Polygon], start: Floats, end: Floats, length_mm: float, held: Floats
) -> list[Polygon]:
    """Pull the outline's point `start` to `end`.

    The pull dies away along the outline, within `length_mm` or at the nearest `held` point.
    """
    lines = shapely.get_parts(to_outline(polygons))
    which = int(shapely.distance(lines, shapely.Point(start)).argmin())
    line, polygon = lines[which], polygons[which]
    around_mm, at_mm = line.length, line.project(shapely.Point(start))
    stops = np.asarray(shapely.points(held))
    stops = stops[shapely.distance(line, stops) < 1e-6]
    ahead_mm = (shapely.line_locate_point(line, stops) - at_mm) % max(around_mm, 1e-9)
    longest_mm = min(length_mm, around_mm * 0.45)
    back_mm, on_mm = (
        max(side.min(initial=longest_mm), 1e-3) for side in (around_mm - ahead_mm, ahead_mm)
    )

    steps_mm = np.hypot(*np.diff(polygon, axis=0, prepend=polygon[:1]).T)
    along_mm = (np.cumsum(steps_mm) - at_mm + back_mm) % max(around_mm, 1e-9) - back_mm
    extra_mm = np.concatenate([np.linspace(-back_mm, 0, 5), np.linspace(0, on_mm, 5)[1:]])
    extra = shapely.line_interpolate_point(line, (extra_mm + at_mm) % max(around_mm, 1e-9))
    along_mm = np.concatenate([along_mm, extra_mm])
    share = np.minimum(np.abs(along_mm) / np.where(along_mm < 0, back_mm, on_mm), 1)
    pull = np.where(share < 1, np.cos(share * np.pi / 2) ** 2, 0)
    moved = np.concatenate([polygon, shapely.get_coordinates(extra)]) + pull[:, None] * (
        end - start
    )
    moved = moved[np.argsort(along_mm, kind="stable")]
    result = [*polygons[:which], moved, *polygons[which + 1 :]]
    if is_simple(result):
        return result
    # Where the pull crosses other outline, add or cut the area that it swept.
    old, new = to_region([polygon]), to_region([moved])
    swept = old ^ new
    if swept.is_empty:
        return list(polygons)
    cuts = contains(polygons, (start + end) / 2)
    return change_within(polygons, swept, lambda region: _join(region, swept, cuts))


def obey(polygons: Sequence[Polygon], mark: Mark, pixel_mm: float) -> list[Polygon]:
    """Make an inside or outside click true, with a dot at the least."""
    if is_met(polygons, mark, pixel_mm):
        return list(polygons)
    dot = shapely.Point(mark.xy_mm).buffer(_DOT_PIXELS * pixel_mm, quad_segs=3)
    return change_within(polygons, dot, lambda region: _join(region, dot, mark.kind == "outside"))


def is_met(polygons: Sequence[Polygon], mark: Mark, pixel_mm: float) -> bool:
    point = np.array(mark.xy_mm)
    if mark.kind == "boundary":
        return bool(nearest_on_outline(polygons, point[None])[0][0] <= ON_OUTLINE_PIXELS * pixel_mm)
    return contains(polygons, point) == (mark.kind == "inside")


def contains(polygons: Sequence[Polygon], point: Floats) -> bool:
    areas = [shapely.Polygon(polygon) for polygon in polygons if len(polygon) > 2]
    return bool(np.count_nonzero(shapely.contains_xy(areas, *point)) % 2)


def _is_another_piece(
    polygons: Sequence[Polygon], pins: Floats, point: Floats, gap_mm: float
) -> bool:
    """A lone pin, further off than the outline is worth dragging."""
    return bool(
        gap_mm > _ANY_DRAG_MM
        and (np.hypot(*(pins - point).T) < _ANY_DRAG_MM / 2).sum() == 1
        and gap_mm > np.sqrt(to_region(polygons).area) / 2
    )


def _join(region: Region, part: Region, cuts: bool) -> Region:
    return region - part if cuts else region | part


def _seed(pins: Floats, pixel_mm: float) -> Polygon:
    """A first outline where there is none: round the pins, or a small circle beside them."""
    radius_mm = _SEED_PIXELS * pixel_mm
    circle = shapely.Point(pins.mean(axis=0) + np.array([0, radius_mm])).buffer(radius_mm, 4)
    hull = shapely.MultiPoint(pins).convex_hull
    return shapely.get_coordinates(
        hull if hull.area > circle.area else hull.union(circle).convex_hull
    )[:-1]


def _spur(
    polygons: Sequence[Polygon], point: Floats, pixel_mm: float, room_mm: float
) -> list[Polygon]:
    """Reach the point through space that holds no outline, so that no other pin is lost.

    Where there is no outline within `room_mm`, the point gets an islet of its own.
    """
    (gap_mm,), (start,) = nearest_on_outline(polygons, point[None])
    neck_mm = _NECK_PIXELS * pixel_mm
    if gap_mm + neck_mm < room_mm:
        body = shapely.Point((start + point) / 2).buffer(gap_mm / 2, 4)
        spur = body | shapely.LineString([start, point]).buffer(neck_mm, 1)
    else:
        radius_mm = min(_SEED_PIXELS * pixel_mm, gap_mm / 3)
        spur = shapely.Point(point + np.array([radius_mm, 0])).buffer(radius_mm, 4)
    cuts = contains(polygons, point)
    return change_within(polygons, spur, lambda region: _join(region, spur, cuts))
