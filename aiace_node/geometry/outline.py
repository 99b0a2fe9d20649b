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
    vertices: NDArray[np.intp]
    """(2, n): for each point, the points at the two ends of the polygon's edge that it is on."""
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
    """`contours`, not empty and without keyholes, in pieces no longer than `step_mm`."""
    polygons = [polygon for plane in contours.values() for polygon in plane]
    sizes = np.array([len(polygon) for polygon in polygons])
    start = np.concatenate(polygons)
    ends = np.cumsum(sizes)
    following = np.arange(1, len(start) + 1)
    following[ends - 1] = ends - sizes

    piece = start[following] - start
    counts = np.ceil(np.hypot(*piece.T) / step_mm).clip(1, 10_000).astype(np.intp)
    piece /= counts[:, None]
    edge = np.repeat(np.arange(len(start)), counts)
    first = np.cumsum(counts) - counts
    z_mm = np.repeat([z for z, plane in contours.items() for _ in plane], sizes)[edge]
    to_next = piece[edge]
    xy_mm = start[edge] + to_next * (np.arange(len(edge)) - first[edge])[:, None]
    to_previous = -to_next
    to_previous[first[following]] = -piece

    tree = KDTree(np.column_stack([xy_mm, z_mm * _APART]), balanced_tree=False, compact_nodes=False)
    return Outline(
        xy_mm, z_mm, to_next, to_previous, first[np.stack([edge, following[edge]])], tree
    )
