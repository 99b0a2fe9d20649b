"""The one image type: voxels and their place in patient space (LPS, millimetres)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Hounsfield = NDArray[np.int16]
Box = tuple[slice, slice, slice]

AIR_HU = -1000
SAME_SLICE_MM = 0.1
"""Planning systems round z, some to one decimal; planes this close are one plane."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Axial slices, indexed `[slice, row, column]`.

    Whatever way the patient lay, columns run to the patient's left (+x), rows to posterior (+y)
    and slices to the head (+z). Loaders turn images this way, so nothing else meets orientation.
    """

    origin_mm: tuple[float, float]
    """(x, y) of the centre of the first pixel."""
    spacing_mm: tuple[float, float]
    """(x, y): between columns, between rows."""
    rows: int
    columns: int
    z_mm: Floats
    """Each slice's true position, ascending; not always evenly spaced."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.z_mm), self.rows, self.columns

    @property
    def x_mm(self) -> Floats:
        return self.origin_mm[0] + self.spacing_mm[0] * np.arange(self.columns, dtype=np.float64)

    @property
    def y_mm(self) -> Floats:
        return self.origin_mm[1] + self.spacing_mm[1] * np.arange(self.rows, dtype=np.float64)

    @property
    def axes_mm(self) -> tuple[Floats, Floats, Floats]:
        """Voxel centres along each array axis: z, y, x."""
        return self.z_mm, self.y_mm, self.x_mm

    @property
    def thickness_mm(self) -> Floats:
        """The height of the slab that each slice stands for; 1 mm for a lone slice."""
        if len(self.z_mm) < 2:
            return np.ones(len(self.z_mm))
        return np.asarray(np.gradient(self.z_mm))

    @property
    def steps_mm(self) -> tuple[float, float, float]:
        """The usual distance between voxels along each array axis: z, y, x."""
        return float(np.median(self.thickness_mm)), self.spacing_mm[1], self.spacing_mm[0]

    def to_pixels(self, xy_mm: ArrayLike) -> Floats:
        """(x, y) in millimetres to (column, row), whole at pixel centres."""
        return np.divide(np.asarray(xy_mm, dtype=np.float64) - self.origin_mm, self.spacing_mm)

    def to_mm(self, column_row: ArrayLike) -> Floats:
        return np.add(np.asarray(column_row, dtype=np.float64) * self.spacing_mm, self.origin_mm)

    def nearest_slice(self, z_mm: float) -> int:
        return int(np.abs(self.z_mm - z_mm).argmin())

    def slice_at(self, z_mm: float) -> int | None:
        """The index of the slice at `z_mm`, or None between slices and beyond them."""
        index = self.nearest_slice(z_mm)
        return index if abs(self.z_mm[index] - z_mm) <= SAME_SLICE_MM else None

    def crop(self, box: Box) -> "Grid":
        """The grid of `voxels[box]`. Steps must be positive."""
        rows, columns = range(self.rows)[box[1]], range(self.columns)[box[2]]
        x_mm, y_mm = self.to_mm((columns.start, rows.start))
        return Grid(
            origin_mm=(float(x_mm), float(y_mm)),
            spacing_mm=(self.spacing_mm[0] * columns.step, self.spacing_mm[1] * rows.step),
            rows=len(rows),
            columns=len(columns),
            z_mm=self.z_mm[box[0]],
        )

    def box(self, low_mm: ArrayLike, high_mm: ArrayLike) -> Box:
        """The voxels whose centres lie between two (x, y, z) corners."""
        z, y, x = (
            slice(int(np.searchsorted(axis, low)), int(np.searchsorted(axis, high, side="right")))
            for axis, low, high in zip(self.axes_mm, np.flip(low_mm), np.flip(high_mm), strict=True)
        )
        return z, y, x


@dataclass(frozen=True, eq=False)
class Image:
    """A CT in Hounsfield units (int16), a mask, or any other field on a grid."""

    voxels: NDArray[Any]
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"voxels of shape {self.voxels.shape} on a grid of {self.grid.shape}")

    def crop(self, box: Box) -> "Image":
        return Image(self.voxels[box], self.grid.crop(box))
