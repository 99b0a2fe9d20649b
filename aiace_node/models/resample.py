"""The one resampler: separable, on any torch device, between true (even uneven) positions."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from aiace_node.geometry.image import Floats

_BLOCK = 64
_PIECE_VALUES = 500_000
_SPLINE_REACH = 8
"""A cubic spline's weights never end, but by here they are below 1e-4."""

_Band = tuple[int, Floats]
"""The first source index, and (target, source) weights from there on."""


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
        length, count = len(from_mm[axis]), len(to_mm[axis])
        position = np.interp(to_mm[axis], from_mm[axis], np.arange(length))
        width = np.maximum(np.gradient(position), 1.0) if count > 1 else np.ones(1)
        band = partial(_averaging, position, width, cubic, length)
        values = _along(values, first + axis, count, band)
    return values


def interpolate(values: Tensor, by_axis: Mapping[int, tuple[Floats, int]]) -> Tensor:
    """Sample along each axis at (indices, spline order 0, 1 or 3), as SciPy's "nearest" mode does.

    Nothing is averaged, so this is for models that were trained on images resampled that way.
    """
    for axis in sorted(by_axis, key=lambda a: len(by_axis[a][0]) / values.shape[a]):
        position, order = by_axis[axis]
        length = values.shape[axis]
        if not np.array_equal(position, np.arange(length)):
            values = _along(values, axis, len(position), partial(_spline, position, order, length))
    return values


def _along(values: Tensor, axis: int, count: int, band: Callable[[slice], _Band]) -> Tensor:
    shape = list(values.shape)
    shape[axis] = count
    result = torch.empty(shape, dtype=torch.float32, device=values.device)
    # The weights form a band. Taking it in blocks keeps time and memory linear.
    for start in range(0, count, _BLOCK):
        low, kernel = band(slice(start, start + _BLOCK))
        weights = torch.from_numpy(kernel / kernel.sum(axis=1, keepdims=True)).to(result)
        sources = values.narrow(axis, low, weights.shape[1])
        targets = result.narrow(axis, start, len(weights))
        other = int(axis == 0)
        pieces = sources.numel() // _PIECE_VALUES + 1
        parts = [(sources, targets)]
        if pieces > 1:  # A CT is made float a piece at a time.
            parts = list(
                zip(sources.chunk(pieces, other), targets.chunk(pieces, other), strict=True)
            )
        for source, target in parts:
            if axis == values.ndim - 1:
                target.copy_(source.float().contiguous() @ weights.T)
            else:
                target.copy_((weights @ source.float().flatten(axis + 1)).view(target.shape))
    return result


def _averaging(position: Floats, width: Floats, cubic: bool, length: int, block: slice) -> _Band:
    reach = width * (2 if cubic else 1)
    low = max(int(np.ceil((position - reach)[block].min())), 0)
    high = min(int((position + reach)[block].max()) + 1, length)
    distance = np.abs(np.arange(low, high) - position[block, None]) / width[block, None]
    return low, _catmull_rom(distance) if cubic else np.maximum(1 - distance, 0)


def _spline(position: Floats, order: int, length: int, block: slice) -> _Band:
    at = position[block, None] if order else np.floor(position[block, None] + 0.5)
    reach = _SPLINE_REACH if order == 3 else 1
    taps = np.floor(at).astype(np.intp) + np.arange(1 - reach, reach + 1)
    weights = _cardinal_cubic(taps - at) if order == 3 else 1 - np.abs(taps - at)
    taps = taps.clip(0, length - 1)
    low = int(taps.min())
    kernel = np.zeros((len(at), taps.max() + 1 - low))
    np.add.at(kernel, (np.arange(len(at))[:, None], taps - low), weights)
    return low, kernel


def _cardinal_cubic(offset: Floats) -> Floats:
    """The cubic B-spline together with the prefilter that makes it pass through the samples."""
    knots = np.floor(offset)[..., None] + np.arange(-1, 3)
    distance = np.abs(offset[..., None] - knots)
    basis = ((2 - distance) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    return np.asarray((np.sqrt(3) * (np.sqrt(3) - 2) ** np.abs(knots) * basis).sum(axis=-1))


def _catmull_rom(distance: Floats) -> Floats:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0.0))
