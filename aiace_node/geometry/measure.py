"""Size and place of a mask."""

import numpy as np

from aiace_node.geometry.image import Box, Floats, Image, Mask


def occupied_box(mask: Mask, margin: int = 0) -> Box | None:
    """The smallest box round the mask, plus `margin` voxels where the array has them."""
    plan = np.asarray(mask.any(axis=0))
    if not plan.any():
        return None
    z, y, x = (
        slice(max(int(at[0]) - margin, 0), min(int(at[-1]) + 1 + margin, size))
        for at, size in zip(
            map(np.flatnonzero, (mask.any(axis=(1, 2)), plan.any(axis=1), plan.any(axis=0))),
            mask.shape,
            strict=True,
        )
    )
    return z, y, x


def volume_cc(mask: Image) -> float:
    pixels = np.count_nonzero(mask.voxels, axis=(1, 2))
    return float(pixels @ mask.grid.thickness_mm * np.prod(mask.grid.spacing_mm) / 1000)


def centre_mm(mask: Image) -> Floats:
    """The (x, y, z) mean of a mask that is not empty."""
    voxels = zip(mask.grid.axes_mm, np.nonzero(mask.voxels), strict=True)
    return np.array([axis[index].mean() for axis, index in voxels][::-1])
