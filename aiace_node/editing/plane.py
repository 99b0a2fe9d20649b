"""One CT slice and the structure's outline on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from aiace_node.geometry.image import Grid
from aiace_node.geometry.structure import Polygon
from aiace_node.models.resample import resample

ReadSlice = Callable[[int], NDArray[Any]]

_NEIGHBOUR_MM = 2.6


@dataclass(frozen=True)
class Plane:
    grid: Grid
    read_slice: ReadSlice
    index: int
    polygons: Sequence[Polygon]

    @property
    def pixel_mm(self) -> float:
        return min(self.grid.spacing_mm)

    @property
    def z_mm(self) -> float:
        return float(self.grid.z_mm[self.index])

    def hu(self, window: Grid, way: int = 1) -> Tensor:
        """This slice, one a little before it and one a little after, going `way` along z."""
        _, y_mm, x_mm = window.axes_mm
        margin_mm = max(*window.spacing_mm, *self.grid.spacing_mm)
        low, high = np.array([[x_mm[0], y_mm[0]], [x_mm[-1], y_mm[-1]]])
        last = (self.grid.columns - 1, self.grid.rows - 1)
        (left, top), (right, bottom) = (
            self.grid.to_pixels([low - margin_mm, high + margin_mm]).clip(0, last).astype(int)
        )
        rows, columns = slice(top, bottom + 2), slice(left, right + 2)
        indices = (self.index, self._neighbour(-way), self._neighbour(way))
        parts = np.stack([self.read_slice(index)[rows, columns] for index in indices])
        from_mm = (self.grid.y_mm[rows], self.grid.x_mm[columns])
        return resample(torch.from_numpy(parts), from_mm, (y_mm, x_mm))

    def _neighbour(self, way: int) -> int:
        """At an end of the scan, or between slices over 5 mm apart, the slice itself."""
        return self.grid.nearest_slice(self.z_mm + way * _NEIGHBOUR_MM)
