"""The one rasteriser: a pixel is inside when its centre is, by the even-odd rule."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from aiace_node.geometry.image import Grid, Mask
from aiace_node.geometry.structure import Contours, Polygon


def rasterise(contours: Contours, grid: Grid) -> Mask:
    """The mask of `contours`. Whatever lies off the grid or between its slices is left out."""
    polygons: list[Polygon] = []
    slices: list[int] = []
    for z_mm, plane in contours.items():
        if (index := grid.slice_at(z_mm)) is not None:
            polygons += plane
            slices += [index] * len(plane)
    return _fill(polygons, slices, grid, len(grid.z_mm))


def rasterise_slice(polygons: Sequence[Polygon], grid: Grid) -> Mask:
    """The (rows, columns) mask of one plane's polygons."""
    mask: Mask = _fill(polygons, [0] * len(polygons), grid, 1)[0]
    return mask


def _fill(polygons: Sequence[Polygon], slices: Sequence[int], grid: Grid, depth: int) -> Mask:
    mask = np.zeros((depth, grid.rows, grid.columns), dtype=np.bool_)
    if not polygons:
        return mask
    crossings = _row_crossings(polygons, slices, grid)
    if len(crossings[0]) == 0:
        return mask
    # Only the box round the outline is written, so the work follows the structure's size.
    low = [int(axis.min()) for axis in crossings]
    shape = [int(axis.max()) + 1 - start for axis, start in zip(crossings, low, strict=True)]
    in_box = [axis - start for axis, start in zip(crossings, low, strict=True)]
    toggles = np.sort(np.ravel_multi_index(in_box, shape))
    runs = np.diff(toggles, prepend=0, append=np.prod(shape))
    inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)[:, :, :-1]
    mask[tuple(slice(a, a + n) for a, n in zip(low, inside.shape, strict=True))] = inside
    return mask


def _row_crossings(
    polygons: Sequence[Polygon], slices: Sequence[int], grid: Grid
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """Slice, row, and first column at or right of each point where an edge crosses a row."""
    sizes = np.array([len(polygon) for polygon in polygons])
    # Rounding keeps a vertex that was written on a pixel centre exactly on it.
    x, y = grid.to_pixels(np.concatenate(polygons)).round(6).T
    following = np.arange(1, len(x) + 1)
    ends = np.cumsum(sizes)
    following[ends[sizes > 0] - 1] = (ends - sizes)[sizes > 0]

    next_row = np.ceil(y).clip(0, grid.rows).astype(np.intp)
    first_row = np.minimum(next_row, next_row[following])
    counts = np.abs(next_row - next_row[following])
    edge = np.repeat(np.arange(len(x)), counts)
    row = np.arange(len(edge)) + (first_row - np.cumsum(counts) + counts)[edge]

    # From the lower end, so that a keyhole's two passes over one edge cancel to the last bit.
    other = following[edge]
    upward = y[edge] < y[other]
    a, b = np.where(upward, edge, other), np.where(upward, other, edge)
    at = x[a] + (row - y[a]) / (y[b] - y[a]) * (x[b] - x[a])
    column = np.ceil(at).clip(0, grid.columns).astype(np.intp)
    return np.repeat(slices, sizes)[edge], row, column
