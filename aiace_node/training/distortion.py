"""Wrong contours made from right ones, as starting points for the click editor."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def smooth_noise(
    shape: torch.Size, wavelength_pixels: float, rng: np.random.Generator, likeness: float = 0.9
) -> Tensor:
    """Noise of about unit variance on (slice, row, column); `likeness` ties slice to slice."""
    knots = rng.standard_normal((shape[0], *(int(n / wavelength_pixels) + 2 for n in shape[1:])))
    for index in range(1, len(knots)):
        knots[index] = likeness * knots[index - 1] + np.sqrt(1 - likeness**2) * knots[index]
    coarse = torch.from_numpy(knots).float()[None]
    fine = F.interpolate(coarse, scale_factor=4, mode="bicubic")
    return F.interpolate(fine, shape[1:], mode="bilinear")[0] * 1.15


def warp(planes: Tensor, rows: Tensor, columns: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample (slice, row, column) planes at pixel positions, shared or by slice."""
    at = (
        torch.stack([(2 * columns + 1) / planes.shape[2], (2 * rows + 1) / planes.shape[1]], -1) - 1
    )
    at = at.expand(len(planes), *at.shape[-3:])
    return F.grid_sample(planes[:, None], at, mode, "border", align_corners=False)[:, 0]


def distort(depth: Tensor, rng: np.random.Generator) -> Tensor:
    """A field that is positive inside a wrong contour, from the true signed distance in pixels."""
    shape, inside = depth.shape, depth > 0
    area = max(float(inside.sum()) / max(int(inside.flatten(1).any(1).sum()), 1), 4.0)
    radius = np.sqrt(area / np.pi)
    size = min((2.2 + 0.25 * radius) * np.exp(rng.normal(0.1, 0.35)), 16)
    wavelength = max(rng.uniform(0.5, 2.2) * (radius + 5), 2.5 * size)
    likeness = rng.choice([0.99, 0.97, 0.9, 0.6], p=[0.35, 0.35, 0.2, 0.1])

    def noise(scale: float = 1.0) -> Tensor:
        return smooth_noise(shape, wavelength * scale, rng, likeness)

    rows, columns = torch.meshgrid(*(torch.arange(n).float() for n in shape[1:]), indexing="ij")
    bend, shift, swell, ripple = (
        size * rng.uniform(0.2, 1, 4) * (rng.random(4) < 0.75) * (1.1, 0.7, 0.4, 0.8)
    )
    moved = (axis + noise() * bend + rng.normal() * shift for axis in (rows, columns))
    field: Tensor = warp(depth, *moved) + rng.normal() * swell + noise() * ripple

    if rng.random() < 0.15:  # Mostly right already, so that the network learns to leave well alone.
        field = torch.lerp(depth, field, (noise(1.5) * 2).clamp(0, 1))
    edge = np.argwhere((depth[0].abs() < 1).numpy())
    for _ in range(rng.choice(3, p=[0.6, 0.3, 0.1]) if len(edge) else 0):
        lump_radius = rng.uniform(0.2, 0.8) * radius + 1.5
        island = rng.random() < 0.25
        row, column = rng.choice(edge) + rng.normal(0, radius + 6 if island else lump_radius / 3, 2)
        lump = (
            lump_radius / (1 + island)
            - torch.hypot(rows - row, columns - column)
            + noise(0.5) * lump_radius / 4
        )
        field = (
            torch.maximum(field, lump)
            if island or rng.random() < 0.5
            else torch.minimum(field, -lump)
        )
    return field
