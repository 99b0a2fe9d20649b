"""The one set of metrics. docs/qa.md defines each."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from aiace_node.geometry.image import Mask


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
    (box,) = ndimage.find_objects((a | b).view(np.uint8))
    first, second = (
        np.argwhere(mask & ~ndimage.binary_erosion(mask)) * np.asarray(spacing_mm)
        for mask in (a[box], b[box])
    )
    there, back = KDTree(second).query(first)[0], KDTree(first).query(second)[0]
    return float(max(np.percentile(there, 95), np.percentile(back, 95)))
