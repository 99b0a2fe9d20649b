"""Light stand-ins for a surface: a reference mesh for each organ, a sample for each case."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from aiace_node.geometry.image import Floats, Grid
from aiace_node.geometry.outline import outline_of
from aiace_node.geometry.raster import rasterise
from aiace_node.geometry.structure import Contours
from aiace_node.geometry.surface import Indices, Mesh, surface_of
from aiace_node.qa.adjustment import NotMeasurable, crop_to, grid_with_step, without_specks

_MESH_VERTICES = 2500
_SAMPLE_POINTS = 2000
_STORED_POINT = np.dtype([("point_mm", "<f2", 3), ("normal", "i1", 3), ("adjustment_mm", "<f2")])


@dataclass(frozen=True, eq=False)
class Sample:
    """Points spread evenly over a surface, about its centre."""

    points_mm: Floats
    normals: Floats
    adjustment_mm: Floats

    def to_bytes(self) -> bytes:
        stored = np.empty(len(self.points_mm), _STORED_POINT)
        stored["point_mm"], stored["adjustment_mm"] = self.points_mm, self.adjustment_mm
        stored["normal"] = np.round(self.normals * 127)
        return stored.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Sample":
        stored = np.frombuffer(data, _STORED_POINT)
        return cls(
            stored["point_mm"].astype(np.float64),
            stored["normal"] / np.float64(127),
            stored["adjustment_mm"].astype(np.float64),
        )


def evenly(area_mm2: Floats, count: int) -> Indices:
    """`count` vertices, with repeats, that each stand for the same area."""
    total = np.cumsum(area_mm2)
    return np.asarray(np.searchsorted(total, (np.arange(count) + 0.5) / count * total[-1]))


def sample_of(mesh: Mesh, adjustment_mm: Floats | None = None) -> Sample:
    chosen = evenly(mesh.area_mm2, min(_SAMPLE_POINTS, len(mesh.vertices_mm)))
    points_mm = mesh.vertices_mm[chosen]
    values = np.zeros(len(chosen)) if adjustment_mm is None else adjustment_mm[chosen]
    return Sample(points_mm - points_mm.mean(axis=0), mesh.normals[chosen], values)


def light_mesh(contours: Contours, grid: Grid) -> Mesh:
    """A smooth mesh of a few thousand vertices at most, about its centre."""
    contours = without_specks(contours)
    grid = crop_to(grid, contours)
    outline = outline_of(contours, step_mm=2)
    thickness_mm = float(np.median(grid.thickness_mm))
    # The walls get about half the vertices; the top and bottom get no more than that many again.
    wanted_mm2 = 2 * outline.length_mm.sum() * thickness_mm / _MESH_VERTICES
    stride = max(1, int(np.sqrt(wanted_mm2) / thickness_mm + 0.3))
    lids_mm2 = 2 * np.ptp(outline.xy_mm, axis=0).prod()
    step_mm = max(wanted_mm2 / (stride * thickness_mm), np.sqrt(lids_mm2 / _MESH_VERTICES))
    coarse = replace(grid, z_mm=grid.z_mm[stride // 2 :: stride])
    coarse = grid_with_step(coarse, max(step_mm / max(grid.spacing_mm), 0.5))
    for candidate in (coarse, grid):
        if (mask := rasterise(contours, candidate)).any():
            return _smoothed(surface_of(mask, outline, candidate))
    raise NotMeasurable("it covers no voxel of the CT")


def neighbours(mesh: Mesh) -> sparse.csr_array:
    """The vertices that share an edge."""
    ends = mesh.faces.ravel(), mesh.faces[:, [1, 2, 0]].ravel()
    edges = sparse.csr_array((np.ones(len(ends[0])), ends), shape=[len(mesh.vertices_mm)] * 2)
    return edges + edges.T


def _smoothed(mesh: Mesh) -> Mesh:
    """Taubin's smoothing, which takes out the steps between slices and keeps the volume."""
    joined = neighbours(mesh)
    valence = joined.sum(axis=1)[:, None]
    vertices_mm = mesh.vertices_mm - mesh.vertices_mm.mean(axis=0)
    for pull in (0.6, -0.62) * 20:
        vertices_mm = vertices_mm + pull * (joined @ vertices_mm / valence - vertices_mm)
    return Mesh(vertices_mm, mesh.faces)


def pack_mm(values_mm: NDArray[np.floating]) -> bytes:
    """Distances as stored: little-endian half floats, good to 0.05%."""
    return values_mm.astype("<f2").tobytes()


def unpack_mm(data: bytes) -> NDArray[np.float32]:
    return np.frombuffer(data, "<f2").astype(np.float32)
