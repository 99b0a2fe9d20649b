"""Holes as keyholes: joined to the outline round them by a channel of no width, and back.

Some readers take the union of a plane's polygons, others apply the even-odd rule. Both read a
keyhole the same way.
"""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from aiace_node.geometry.structure import Polygon


def join_holes(polygons: Sequence[Polygon]) -> list[Polygon]:
    """The same region, with every hole joined to its outline. No vertex moves."""
    if len(polygons) < 2:
        return list(polygons)
    around = _encloses(polygons)
    depth = around.sum(axis=0)
    parent = np.where(around, depth[:, None], -1).argmax(axis=0)
    is_hole = (depth % 2 == 1) & (depth[parent] % 2 == 0)
    joined = {index: polygons[index] for index in np.flatnonzero(~is_hole).tolist()}
    # Channels run towards -x, and so cannot cross the holes that have yet to be joined.
    holes: list[int] = np.flatnonzero(is_hole).tolist()
    for index in sorted(holes, key=lambda index: polygons[index][:, 0].min()):
        joined[parent[index]] = _join(joined[parent[index]], polygons[index])
    return list(joined.values())


def split_keyholes(polygons: Sequence[Polygon]) -> list[Polygon]:
    """The same region, without the edges that a polygon runs along once in each direction."""
    return [loop for polygon in polygons for loop in _split(polygon)]


def nesting_depths(polygons: Sequence[Polygon]) -> NDArray[np.intp]:
    """How many of the others each polygon lies inside. An odd number makes it a hole."""
    if len(polygons) < 2:
        return np.zeros(len(polygons), dtype=np.intp)
    return np.asarray(_encloses(polygons).sum(axis=0))


def _encloses(polygons: Sequence[Polygon]) -> NDArray[np.bool_]:
    """At [i, j], whether polygon j lies inside polygon i."""
    points = np.concatenate(polygons)
    starts = np.cumsum([0, *map(len, polygons[:-1])])
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    within = ((low[:, None] <= low) & (high <= high[:, None])).all(axis=2)
    around = np.asarray(within & ~within.T)
    for outer, inner in zip(*np.nonzero(around), strict=True):
        # Three vertices vote, since a hole may touch its outline.
        probes = polygons[inner][np.arange(3) * len(polygons[inner]) // 3]
        votes = shapely.contains_xy(shapely.Polygon(polygons[outer]), *probes.T)
        around[outer, inner] = np.count_nonzero(votes) >= 2
    return around


def _is_clockwise(polygon: Polygon) -> bool:
    x, y = (polygon - polygon[0]).T
    return bool(x[:-1] @ y[1:] < x[1:] @ y[:-1])


def _join(outline: Polygon, hole: Polygon) -> Polygon:
    # Opposite windings make it a hole under the non-zero rule as well.
    if _is_clockwise(hole) == _is_clockwise(outline):
        hole = hole[::-1]
    start = np.lexsort(hole.T[::-1])[0]
    offset = outline - hole[start]
    mouth = np.where(offset[:, 0] <= 0, (offset**2).sum(axis=1), np.inf).argmin()
    return np.concatenate([outline[: mouth + 1], hole[start:], hole[: start + 1], outline[mouth:]])


def _split(polygon: Polygon) -> list[Polygon]:
    points = polygon[:, 0] + 1j * polygon[:, 1]
    path: list[complex] = []
    place: dict[complex, int] = {}
    loops: list[list[complex]] = []
    # Coming back to a vertex closes a loop. A channel's has two vertices, or one where the hole
    # touches the outline, and goes.
    for point in points.tolist():
        if (index := place.get(point)) is None:
            place[point] = len(path)
            path.append(point)
            continue
        loops.append(path[index:])
        for passed in path[index + 1 :]:
            del place[passed]
        del path[index + 1 :]
    loops.insert(0, path)
    kept = [loop for loop in loops if len(loop) >= 3]
    if len(kept) == len(loops) or (len(kept) == 1 and all(len(loop) != 2 for loop in loops)):
        return [polygon]
    return [np.array(loop).view(np.float64).reshape(-1, 2) for loop in kept]
