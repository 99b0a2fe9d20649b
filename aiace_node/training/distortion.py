"""Wrong contours made from right ones, as starting points for the click editor."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aiace_node.geometry.image import Floats


def smooth_noise(
    shape: torch.Size, wavelength_pixels: float, rng: np.random.Generator, likeness: float = 0.9
) -> Tensor:
    """Noise of about unit variance on (slice, row, column); `likeness` ties slice to slice."""
    size = (shape[0], *(int(n / wavelength_pixels) + 2 for n in shape[1:]))
    knots = _drifting(size, likeness, rng)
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
    """A field that is positive inside a wrong contour, from the true signed distance in pixels.

    On each slice the error is in proportion to the structure, for a mean Dice of about 0.75.
    """
    shape, areas = depth.shape, (depth > 0).sum((1, 2)).numpy()
    radius = np.sqrt(max(areas.sum() / max(np.count_nonzero(areas), 1), 4) / np.pi)
    radii = np.sqrt(areas / np.pi).clip(radius / 4)
    half_widths = depth.amax((1, 2)).numpy().clip(radii / 4)
    sizes = ((1.3 + 0.06 * radii + 0.21 * half_widths) * np.exp(rng.normal(0.05, 0.35))).clip(
        max=16
    )
    size = torch.from_numpy(sizes).float()[:, None, None]
    wavelength = max(rng.uniform(0.5, 2.2) * (radius + 5), 2.5 * sizes.max())
    likeness = rng.choice([0.99, 0.97, 0.9, 0.6, 0], p=[0.25, 0.25, 0.2, 0.1, 0.2])

    def noise(scale: float = 1.0) -> Tensor:
        return smooth_noise(shape, wavelength * scale, rng, likeness)

    def offset() -> Tensor:
        return torch.from_numpy(_drifting((len(depth), 1, 1), likeness, rng)).float()

    rows, columns = torch.meshgrid(*(torch.arange(n).float() for n in shape[1:]), indexing="ij")
    shares = rng.uniform(0.2, 1, 4) * (rng.random(4) < 0.75) * (1.1, 0.7, 0.4, 0.8)
    bend, shift, swell, ripple = (size * share for share in shares)
    moved = (axis + noise() * bend + offset() * shift for axis in (rows, columns))
    field: Tensor = warp(depth, *moved) + offset() * swell + noise() * ripple

    if rng.random() < 0.15:  # Mostly right already, so that the network learns to leave well alone.
        field = torch.lerp(depth, field, (noise(1.5) * 2).clamp(0, 1))
    edge = np.argwhere((depth.abs() < 1).numpy())
    for _ in range(rng.poisson(0.4 + 0.06 * len(depth)) if len(edge) else 0):
        index, *point = rng.choice(edge)
        lump_radius = rng.uniform(0.2, 0.8) * radii[index] + 1.5
        island = rng.random() < 0.2
        row, column = rng.normal(point, radii[index] + 6 if island else lump_radius / 3)
        along = (torch.arange(len(depth)) - index)[:, None, None] / rng.uniform(0.8, 6)
        lump = (
            lump_radius / (1 + island) * (1 - along**4)
            - torch.hypot(rows - row, columns - column)
            + noise(0.5) * lump_radius / 4
        )
        field = (
            torch.maximum(field, lump)
            if island or rng.random() < 0.5
            else torch.minimum(field, -lump)
        )
    return field


def _drifting(shape: tuple[int, ...], likeness: float, rng: np.random.Generator) -> Floats:
    """Unit noise in which each slice is this much like the last."""
    values = rng.standard_normal(shape)
    for index in range(1, len(values)):
        values[index] = likeness * values[index - 1] + np.sqrt(1 - likeness**2) * values[index]
    return values
