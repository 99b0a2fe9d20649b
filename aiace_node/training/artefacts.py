"""What differs between scans of one patient: set-up, contrast, metal, slices and noise."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aiace_node.geometry.image import AIR_HU


def vary_scan(hu: Tensor, rng: np.random.Generator) -> Tensor:
    """Another scan of the same (z, y, x) patch."""
    for chance, change in (
        (0.3, _mask),
        (0.3, _couch),
        (0.2, _streaks),
        (0.15, _thick_slices),
        (0.25, _sharper),
        (0.8, _contrast),
    ):
        if rng.random() < chance:
            hu = change(hu, rng)
    return hu + torch.randn_like(hu) * rng.uniform(0, 14)


def _mask(hu: Tensor, rng: np.random.Generator) -> Tensor:
    near = F.avg_pool2d((hu > -500).float(), 5, 1, 2)
    shell = (near > 0) & (near < rng.uniform(0.2, 0.5))
    return torch.where(shell, hu.clamp(min=rng.uniform(-800, -100)), hu)


def _couch(hu: Tensor, rng: np.random.Generator) -> Tensor:
    behind = (hu > -500).flip(1).cumsum(1).flip(1) == 0
    row = int(rng.integers(hu.shape[1] // 2, hu.shape[1]))
    profile = torch.full((hu.shape[1], 1), float(AIR_HU))
    profile[row:] = rng.uniform(-970, -800)
    profile[row : row + int(rng.integers(1, 4))] = rng.uniform(-500, 400)
    return torch.where(behind, torch.maximum(hu, profile), hu)


def _streaks(hu: Tensor, rng: np.random.Generator) -> Tensor:
    z, y, x = (int(i) for i in np.unravel_index(int(hu.argmax()), hu.shape))
    dy, dx = torch.arange(hu.shape[1])[:, None] - y, torch.arange(hu.shape[2]) - x
    angle = torch.atan2(dy.float(), dx.float())
    rays = torch.stack(
        [torch.sin(2 * k * angle + rng.uniform(0, 7)) for k in rng.integers(2, 14, 4)]
    )
    hu = hu.clone()
    hu[max(z - 1, 0) : z + 2] += rays.sum(0) * rng.uniform(200, 900) / (3 + (dy**2 + dx**2).sqrt())
    return hu


def _thick_slices(hu: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.lerp(hu, _neighbours_mean(hu, 0), rng.uniform(0.2, 0.6))


def _sharper(hu: Tensor, rng: np.random.Generator) -> Tensor:
    around = (_neighbours_mean(hu, 1) + _neighbours_mean(hu, 2)) / 2
    return torch.lerp(hu, around, rng.uniform(-0.5, 0.4))


def _contrast(hu: Tensor, rng: np.random.Generator) -> Tensor:
    enhancing = (hu - 30).clamp(0, 150) * rng.normal(0, 0.15)
    bone = (hu - 150).clamp(min=0) * rng.normal(0, 0.12)
    return hu + enhancing + bone + rng.normal(0, 10)


def _neighbours_mean(hu: Tensor, axis: int) -> Tensor:
    index = torch.arange(hu.shape[axis])
    before, after = (index - 1).clamp(min=0), (index + 1).clamp(max=len(index) - 1)
    return (hu.index_select(axis, before) + hu.index_select(axis, after)) / 2
