"""The one set of metrics. docs/qa.md defines each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from aiace_node.geometry.image import Floats, Mask

Borders = list[tuple[NDArray[np.intp], Floats]]


def dice(a: Mask, b: Mask) -> float:
    """Twice the overlap over the sum of the sizes; 1 when both are empty."""
    total = np.count_nonzero(a) + np.count_nonzero(b)
    return float(2 * np.count_nonzero(a & b) / total) if total else 1.0


def mask_hd95_mm(a: Mask, b: Mask, spacing_mm: Sequence[float]) -> float:
    """The larger of the two directed 95th percentiles of the distances between border pixels.

    In 2D or 3D, with `spacing_mm` in the order of the array's axes. Infinite when exactly one
    mask is empty.
    """
    if not a.any() or not b.any():
        return float("inf") if a.any() or b.any() else 0.0
    return border_hd95_mm(border_distances(a, b, spacing_mm))


def border_hd95_mm(borders: Borders) -> float:
    return float(max(np.percentile(mm, 95) for _, mm in borders))


def border_distances(a: Mask, b: Mask, spacing_mm: Sequence[float]) -> Borders:
    """For each of two masks, neither empty: its border pixels, and how far the other's are."""
    (box,) = ndimage.find_objects((a | b).view(np.uint8))
    borders = [np.argwhere(mask & ~ndimage.binary_erosion(mask)) for mask in (a[box], b[box])]
    corner, scale = [axis.start for axis in box], np.asarray(spacing_mm)
    return [
        (own + corner, KDTree(other * scale).query(own * scale)[0])
        for own, other in (borders, borders[::-1])
    ]


class Distances(NamedTuple):
    """From each vertex of one surface to the other, with the area that the vertex stands for."""

    mm: Floats
    area_mm2: Floats

    def percentile(self, percent: ArrayLike) -> Floats:
        """The distance that `percent` of the area lies within."""
        return np.asarray(
            np.percentile(
                self.mm, np.asarray(percent), weights=self.area_mm2, method="inverted_cdf"
            )
        )


def hd95_mm(there: Distances, back: Distances) -> float:
    """The larger of the two directed 95th percentiles."""
    return float(max(there.percentile(95), back.percentile(95)))


def mean_surface_distance_mm(there: Distances, back: Distances) -> float:
    """The mean distance over both surfaces together."""
    mm, area_mm2 = np.hstack([there, back])
    return float(np.average(mm, weights=area_mm2))


def surface_dice(there: Distances, back: Distances, tolerance_mm: float) -> float:
    """The share of both surfaces that lies within `tolerance_mm` of the other."""
    mm, area_mm2 = np.hstack([there, back])
    return float(np.average(mm <= tolerance_mm + 1e-3, weights=area_mm2))
