"""The closed 3D surface through a structure's outlines, and signed distances to it.

Marching cubes decides which voxel edges the surface crosses; the polygons decide where on each.
Between slices the surface is interpolated, and it closes half a slice beyond the last outline.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from aiace_node.geometry.image import Floats, Grid, Mask
from aiace_node.geometry.outline import Outline

Indices = NDArray[np.intp]

_CHUNK = 2048
"""Points per step of the distance search: the arrays then stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices_mm: Floats
    """(n, 3) as (x, y, z)."""
    faces: Indices
    """(m, 3), anticlockwise from outside."""

    @cached_property
    def _face_vectors(self) -> Floats:
        a, b, c = (self.vertices_mm[corner] for corner in self.faces.T)
        return np.asarray(np.cross(b - a, c - a) / 2)

    @cached_property
    def area_mm2(self) -> Floats:
        """The area that each vertex stands for."""
        return self._per_vertex(np.linalg.norm(self._face_vectors, axis=1)) / 3

    @cached_property
    def normals(self) -> Floats:
        """Outward, of unit length, at each vertex."""
        summed = np.column_stack([self._per_vertex(axis) for axis in self._face_vectors.T])
        return np.asarray(summed / (np.linalg.norm(summed, axis=1, keepdims=True) + 1e-12))

    def _per_vertex(self, per_face: Floats) -> Floats:
        summed = np.bincount(self.faces.ravel(), np.repeat(per_face, 3), len(self.vertices_mm))
        return np.asarray(summed, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Surface(Mesh):
    """A mesh whose vertices each lie on one edge between two voxel centres."""

    mask: Mask
    voxels: Indices
    """(2, n): each vertex's two voxels, as flat indices into `mask`, the lower first."""
    fraction: Floats
    """How far from the lower voxel to the upper each vertex lies."""


def surface_of(mask: Mask, outline: Outline, grid: Grid) -> Surface:
    """The surface of a non-empty `mask`, rasterised from `outline` on `grid`."""
    padded = np.pad(mask, 1)
    at, faces, _, _ = marching_cubes(padded, 0.5, method="lorensen")
    lower, upper = np.floor(at.T).astype(np.intp), np.ceil(at.T).astype(np.intp)
    voxels = np.stack([np.ravel_multi_index(tuple(end), padded.shape) for end in (lower, upper)])

    thickness = grid.thickness_mm
    z_mm = np.concatenate([grid.z_mm[:1] - thickness[0], grid.z_mm, grid.z_mm[-1:] + thickness[-1]])

    def place(index: Indices) -> Floats:
        return np.column_stack([grid.to_mm(index[:0:-1].T - 1), z_mm[index[0]]])

    drawn = np.asarray(padded.any(axis=(1, 2)))
    between = drawn[lower[0]] & drawn[upper[0]]
    needed, inverse = np.unique(voxels[:, between].ravel(), return_inverse=True)
    centres = place(np.stack(np.unravel_index(needed, padded.shape)))
    depth = outline.distance_mm(centres[:, :2], centres[:, 2])[inverse].reshape(2, -1) + 1e-4
    fraction = np.full(len(at), 0.5)
    fraction[between] = depth[0] / depth.sum(axis=0)

    start = place(lower)
    vertices_mm = start + (place(upper) - start) * fraction[:, None]
    return Surface(vertices_mm, faces.astype(np.intp), padded, voxels, fraction)


def is_outside(surface: Surface, other: Surface) -> Mask:
    """Which of `surface`'s vertices lie outside `other`, which is on the same grid."""
    lower, upper = other.mask.ravel()[surface.voxels]
    inside = lower.copy()
    crossed = np.flatnonzero(lower != upper)
    # There `other` has a vertex on the same edge, and the order of the two settles it.
    theirs, ours = (s.voxels[0] * other.mask.size + s.voxels[1] for s in (other, surface))
    order = np.argsort(theirs)
    twin = order[np.searchsorted(theirs, ours[crossed], sorter=order)]
    inside[crossed] ^= surface.fraction[crossed] > other.fraction[twin]
    return np.asarray(~inside)


def distance_mm(points_mm: Floats, mesh: Mesh) -> Floats:
    """From each point to the closest of the triangles round its nearest vertex."""
    tree = KDTree(mesh.vertices_mm, leafsize=24, balanced_tree=False)
    distance, nearest = map(np.asarray, tree.query(points_mm))
    corners = mesh.faces.ravel()
    order = np.argsort(corners, kind="stable")
    # For each use of a vertex by a triangle, the two edges that leave it there.
    coordinates = np.ascontiguousarray((mesh.vertices_mm - mesh.vertices_mm[0]).T, dtype=np.float32)
    ahead, behind = (mesh.faces[:, turn].ravel()[order] for turn in ([1, 2, 0], [2, 0, 1]))
    uses = np.bincount(corners, minlength=len(mesh.vertices_mm))
    first_use = np.cumsum(uses) - uses

    apart = np.flatnonzero(distance > 1e-6)
    for chunk in (apart[i : i + _CHUNK] for i in range(0, len(apart), _CHUNK)):
        vertex = nearest[chunk]
        counts = uses[vertex]
        starts = np.cumsum(counts) - counts
        use = np.arange(counts.sum()) + np.repeat(first_use[vertex] - starts, counts)
        offset = (points_mm[chunk] - mesh.vertices_mm[vertex]).T.astype(np.float32)
        corner = np.repeat(coordinates.take(vertex, axis=1), counts, axis=1)
        squared = _to_triangle_squared(
            np.repeat(offset, counts, axis=1),
            coordinates.take(ahead[use], axis=1) - corner,
            coordinates.take(behind[use], axis=1) - corner,
        )
        distance[chunk] = np.sqrt(np.minimum.reduceat(squared, starts).clip(0))
    return distance


def _to_triangle_squared(
    p: NDArray[np.float32], u: NDArray[np.float32], v: NDArray[np.float32]
) -> NDArray[np.float32]:
    """From points `p` to triangles (0, u, v), all (3, n).

    A vertex's triangles are searched together, so edge `v` is left to the one that has it as `u`.
    """
    pp, pu, pv, uu, uv, vv = (
        np.einsum("ij,ij->j", a, b) for a, b in ((p, p), (p, u), (p, v), (u, u), (u, v), (v, v))
    )
    along = (pu / (uu + 1e-12)).clip(0, 1)
    to_edge = pp - along * (2 * pu - along * uu)
    ww, qw = uu - 2 * uv + vv, pv - pu - uv + uu
    along = (qw / (np.abs(ww) + 1e-12)).clip(0, 1)
    to_edge = np.minimum(to_edge, pp - 2 * pu + uu - along * (2 * qw - along * ww))
    determinant = uu * vv - uv * uv
    s, t = vv * pu - uv * pv, uu * pv - uv * pu
    over = (s >= 0) & (t >= 0) & (s + t <= determinant) & (determinant > 1e-3 * uu * vv)
    to_plane = pp - (s * pu + t * pv) / np.where(over, determinant, 1)
    return np.asarray(np.where(over, to_plane, to_edge))
