"""Distances within a slice, to the polygons themselves rather than to their pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from aiace_node.geometry.image import Floats
from aiace_node.geometry.structure import Contours

_APART = 1e6
"""Stretches z in the search tree, so that the nearest point is always on the same slice."""


@dataclass(frozen=True, eq=False)
class Outline:
    """A structure's outlines on all slices, cut into short pieces."""

    xy_mm: Floats
    z_mm: Floats
    to_next_mm: Floats
    """From each point to the end of its piece."""
    to_previous_mm: Floats
    tree: KDTree

    @property
    def length_mm(self) -> Floats:
        """The length of outline that each point stands for."""
        ahead, behind = np.hypot(*self.to_next_mm.T), np.hypot(*self.to_previous_mm.T)
        return np.asarray((ahead + behind) / 2)

    def distance_mm(
        self, xy_mm: Floats, z_mm: Floats, limit_mm: float = _APART / 100, candidates: int = 1
    ) -> Floats:
        """To the outline on each point's own slice, among the pieces at its nearest points.

        Infinite where that slice is empty, or has no point of the outline within `limit_mm`.
        """
        query = np.column_stack([xy_mm, z_mm * _APART])
        ranks = list(range(1, candidates + 1))
        distance, nearest = map(
            np.asarray, self.tree.query(query, ranks, distance_upper_bound=limit_mm)
        )
        near = np.isfinite(distance) & (distance[:, :1] > 0)
        nearest = nearest[near]
        x, y = (xy_mm[near.nonzero()[0]] - self.xy_mm[nearest]).T
        squared = []
        for piece in (self.to_next_mm, self.to_previous_mm):
            dx, dy = piece[nearest].T
            along = ((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12)).clip(0, 1)
            squared.append((x - along * dx) ** 2 + (y - along * dy) ** 2)
        distance[near] = np.sqrt(np.minimum(*squared))
        return np.asarray(distance.min(axis=1))


def outline_of(contours: Contours, step_mm: float) -> Outline:
    """`contours`, which must not be empty, in pieces no longer than `step_mm`."""
    polygons = [polygon for plane in contours.values() for polygon in plane]
    sizes = np.array([len(polygon) for polygon in polygons])
    start = np.concatenate(polygons)
    z_mm = np.repeat([z for z, plane in contours.items() for _ in plane], sizes)
    ends = np.cumsum(sizes)
    following = np.arange(1, len(start) + 1)
    following[ends - 1] = ends - sizes

    piece = start[following] - start
    piece[_is_channel(start, z_mm, following)] = 0
    counts = np.ceil(np.hypot(*piece.T) / step_mm).clip(1, 10_000).astype(np.intp)
    piece /= counts[:, None]
    edge = np.repeat(np.arange(len(start)), counts)
    first = np.cumsum(counts) - counts
    to_next = piece[edge]
    xy_mm = start[edge] + to_next * (np.arange(len(edge)) - first[edge])[:, None]
    to_previous = -to_next
    to_previous[first[following]] = -piece

    real = to_next.any(axis=1) | to_previous.any(axis=1)
    xy_mm, z_mm = xy_mm[real], z_mm[edge[real]]
    tree = KDTree(np.column_stack([xy_mm, z_mm * _APART]), balanced_tree=False, compact_nodes=False)
    return Outline(xy_mm, z_mm, to_next[real], to_previous[real], tree)


def _is_channel(start: Floats, z_mm: Floats, following: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Edges that are walked twice, as on the way into a keyhole and out: they bound nothing."""
    middle = np.column_stack([start + start[following], z_mm])
    # Equal edges have equal midpoints; one number per midpoint lets one sort find them.
    key = (middle * 1000).round().astype(np.int64) @ np.array([1, 2**22 + 15, 2**44 + 7])
    order = np.argsort(key)
    twice = np.flatnonzero(np.diff(key[order]) == 0)
    channel = np.zeros(len(start), dtype=np.bool_)
    channel[order[twice]] = channel[order[twice + 1]] = True
    return channel
