"""Signed distance to an outline, to a fraction of a pixel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from aiace_node.geometry.image import Grid
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.structure import Polygon

Field = NDArray[np.float32]


def coverage(polygons: Sequence[Polygon], grid: Grid) -> Field:
    """The share of each pixel that is inside, from 5 x 5 samples that include its edges."""
    x_mm, y_mm = grid.to_mm((-0.5, -0.5))
    fine = replace(
        grid,
        origin_mm=(x_mm, y_mm),
        spacing_mm=(grid.spacing_mm[0] / 4, grid.spacing_mm[1] / 4),
        rows=4 * grid.rows + 1,
        columns=4 * grid.columns + 1,
    )
    sums = rasterise_slice(polygons, fine).view(np.uint8)
    for _ in range(2):
        sums = (sums[:-1:4] + 2 * (sums[1::4] + sums[2::4] + sums[3::4]) + sums[4::4]).T
    return np.divide(sums, 64, dtype=np.float32)


def signed_distance(polygons: Sequence[Polygon], grid: Grid) -> Field:
    """In pixels, which must be square; positive inside. Outline beyond the grid is not seen."""
    share = coverage(polygons, grid) - np.float32(0.5)
    clear = np.abs(share) == 0.5
    if clear.all():
        return share * np.float32(2 * max(share.shape))
    pixels, nearest = ndimage.distance_transform_edt(clear, return_indices=True)
    return np.asarray(share[*nearest] + np.copysign(pixels, share), dtype=np.float32)
