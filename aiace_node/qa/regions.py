"""The sub-regions of a reference shape."""

import numpy as np

from aiace_node.geometry.sides import side_of
from aiace_node.geometry.surface import Indices, Mesh

REGIONS = ("cranial", "caudal", "anterior", "posterior", "medial", "lateral")
CRANIAL, CAUDAL, ANTERIOR, POSTERIOR, MEDIAL, LATERAL = range(6)

_END = 0.25
_STRAY = 0.03


def regions_of(mesh: Mesh, organ: str) -> Indices:
    """Each vertex's index into `REGIONS`.

    The top and bottom quarters of the height are cranial and caudal; between them, the way that
    the surface faces decides.
    """
    x_mm, _, z_mm = mesh.vertices_mm.T
    height = (z_mm - z_mm.min()) / (np.ptp(z_mm) + 1e-9)
    if side := side_of(organ):
        outward = np.full(len(x_mm), 1 if side == "left" else -1)
    else:
        # An organ on the midline is lateral on both sides, and medial only inside an arch.
        level = (height * 20).astype(np.intp)
        middle_mm = np.bincount(level, x_mm) / np.bincount(level).clip(1)
        outward = np.sign(x_mm - middle_mm[level])
    across, back, _ = mesh.normals.T
    regions = np.select(
        [height > 1 - _END, height < _END, back < -abs(across), back > abs(across)],
        [CRANIAL, CAUDAL, ANTERIOR, POSTERIOR],
        np.where(across * outward < 0, MEDIAL, LATERAL),
    )
    if not side and np.average(regions == MEDIAL, weights=mesh.area_mm2) < _STRAY:
        regions[regions == MEDIAL] = LATERAL
    return regions
