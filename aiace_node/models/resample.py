"""The one resampler: separable, on any torch device, between true (even uneven) positions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from aiace_node.geometry.image import Floats

_BLOCK = 64


def resample(
    values: Tensor, from_mm: Sequence[Floats], to_mm: Sequence[Floats], *, cubic: bool = False
) -> Tensor:
    """Resample the last `len(from_mm)` axes to float32; beyond the ends, the edge repeats.

    Going coarser averages over the new voxel, so nothing aliases. `cubic` keeps an enlarged field
    free of corners.
    """
    first = values.ndim - len(from_mm)
    # The axis that shrinks most goes first, and of equals the outermost, which is cheapest.
    for axis in sorted(range(len(from_mm)), key=lambda a: len(to_mm[a]) / len(from_mm[a])):
        values = _along(values, first + axis, from_mm[axis], to_mm[axis], cubic)
    return values


def _along(values: Tensor, axis: int, from_mm: Floats, to_mm: Floats, cubic: bool) -> Tensor:
    position = np.interp(to_mm, from_mm, np.arange(len(from_mm)))
    width = np.maximum(np.gradient(position), 1.0) if len(to_mm) > 1 else np.ones(1)
    reach = width * (2 if cubic else 1)
    shape = list(values.shape)
    shape[axis] = len(to_mm)
    result = torch.empty(shape, dtype=torch.float32, device=values.device)
    # The weights form a band. Taking it in blocks keeps time and memory linear.
    for start in range(0, len(to_mm), _BLOCK):
        block = slice(start, start + _BLOCK)
        low = max(int(np.ceil((position - reach)[block].min())), 0)
        high = min(int((position + reach)[block].max()) + 1, len(from_mm))
        distance = np.abs(np.arange(low, high) - position[block, None]) / width[block, None]
        kernel = _catmull_rom(distance) if cubic else np.maximum(1 - distance, 0)
        weights = torch.from_numpy(kernel / kernel.sum(axis=1, keepdims=True)).to(result)
        source = values.narrow(axis, low, high - low).float()
        target = result.narrow(axis, start, len(weights))
        if axis == values.ndim - 1:
            target.copy_(source.contiguous() @ weights.T)
        else:
            target.copy_((weights @ source.flatten(axis + 1)).view(target.shape))
    return result


def _catmull_rom(distance: Floats) -> Floats:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0.0))
