"""Augmented 3D patches for training a segmentation network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from aiace_node.errors import InputError
from aiace_node.geometry.image import AIR_HU, Floats, Image, Mask
from aiace_node.geometry.measure import occupied_box
from aiace_node.models.resample import resample
from aiace_node.training.artefacts import vary_scan
from aiace_node.training.cases import Case

PATCH = (48, 56, 56)
_BODY_HU = -500


@dataclass(frozen=True)
class Organ:
    corner: Tensor
    mask: Tensor
    """From `corner` on, 0 to 255."""
    voxels: NDArray[np.intp]
    """Some of those inside it."""


@dataclass(frozen=True)
class Volume:
    """A case, ready to cut patches from. Vectors are in array order: z, y, x."""

    hu: Tensor
    spacing_mm: Floats
    organs: list[Organ | None]
    """By label; None where it was not contoured."""
    body_voxels: NDArray[np.intp]


def prepare(case: Case, labels: Sequence[str], spacing_mm: Floats) -> Volume:
    """Keep the case's own voxels, unless they are much finer than the network's."""
    grid = case.ct.grid
    steps_mm = np.maximum(grid.steps_mm, spacing_mm * 0.6)
    even = [np.arange(a[0], a[-1] + 1e-3, s) for a, s in zip(grid.axes_mm, steps_mm, strict=True)]
    if min(map(len, even)) < 2 or case.ct.voxels.max() <= _BODY_HU:
        raise InputError(f"{case.name}: its CT is one slice, or shows no body")

    def evened(image: Image) -> Tensor:
        return resample(torch.from_numpy(image.voxels), grid.axes_mm, even)

    organs: list[Organ | None] = []
    for name in labels:
        mask = evened(case.masks[name]) if name in case.masks else torch.zeros(1, 1, 1)
        inside = (mask > 0.5).numpy()
        box = occupied_box(inside, margin=1)
        corner = torch.tensor([axis.start for axis in box or ()])
        organs.append(box and Organ(corner, (mask[box] * 255).round().byte(), _some(inside)))
    hu = evened(case.ct).round().short()
    return Volume(hu, steps_mm, organs, _some((hu > _BODY_HU).numpy()))


def draw_patch(
    volumes: Sequence[Volume],
    mirrored: list[int] | None,
    spacing_mm: Floats,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """HU, the masks, which of them were contoured, and which voxels were scanned.

    Organs take equal turns, however rarely they were contoured. `mirrored` gives each label's
    other side.
    """
    label = rng.integers(len(volumes[0].organs))
    places = [(v, organ.voxels) for v in volumes if (organ := v.organs[label])]
    if not places or rng.random() < 0.25:
        places = [(volume, volume.body_voxels) for volume in volumes]
    volume, voxels = places[rng.integers(len(places))]
    size = spacing_mm / volume.spacing_mm * PATCH
    centre = rng.choice(voxels) + rng.uniform(-0.25, 0.25, 3) * size
    voxel = _warp(rng) * torch.from_numpy(spacing_mm / volume.spacing_mm).float()
    voxel += torch.from_numpy(centre).float()
    hu, masks = _sample(volume, voxel)

    first, last = 0.0, len(volume.hu) - 1.0
    if rng.random() < 0.15:
        first = max(first, centre[0] - rng.uniform(3, 25))
    if rng.random() < 0.15:
        last = min(last, centre[0] + rng.uniform(3, 25))
    scanned = (voxel[..., 0] >= first - 0.5) & (voxel[..., 0] <= last + 0.5)
    hu = torch.where(scanned, vary_scan(hu, rng), AIR_HU)
    contoured = torch.tensor([organ is not None for organ in volume.organs])
    if mirrored and rng.random() < 0.5:
        return hu.flip(-1), masks[mirrored].flip(-1), contoured[mirrored], scanned.flip(-1)
    return hu, masks, contoured, scanned


def _some(mask: Mask) -> NDArray[np.intp]:
    every = np.flatnonzero(mask)
    return np.transpose(np.unravel_index(every[:: len(every) // 500 + 1], mask.shape))


def _warp(rng: np.random.Generator) -> Tensor:
    """Each patch voxel's offset from the centre, turned, scaled and gently bent: (z, y, x, 3)."""
    knots = np.stack(
        np.meshgrid(*(np.linspace(-1, 1, 4) * (n - 1) / 2 for n in PATCH), indexing="ij"), -1
    )
    turn = Rotation.from_rotvec(rng.normal(0, (6, 4, 7)), degrees=True).as_matrix()
    scale = np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.04, 3))
    moved = knots * scale @ turn + rng.normal(0, 0.8, knots.shape)
    coarse = torch.from_numpy(moved).float().movedim(-1, 0)
    ends = [np.linspace(0, n - 1, 4) for n in PATCH]
    return resample(coarse, ends, [np.arange(n, dtype=np.float64) for n in PATCH]).movedim(0, -1)


def _sample(volume: Volume, voxel: Tensor) -> tuple[Tensor, Tensor]:
    corners = voxel[::4, ::4, ::4].flatten(0, 2)
    size = torch.tensor(volume.hu.shape)
    low = torch.minimum((corners.amin(0).long() - 6).clamp(min=0), size - 2)
    high = torch.maximum(torch.minimum(corners.amax(0).long() + 8, size), low + 2)
    source, present = [volume.hu[_box(low, high)].float()], []
    for label, organ in enumerate(volume.organs):
        if organ:
            first = torch.maximum(organ.corner, low)
            last = torch.minimum(organ.corner + torch.tensor(organ.mask.shape), high)
            if (first < last).all():
                part = organ.mask[_box(first - organ.corner, last - organ.corner)]
                source.append(torch.zeros_like(source[0]))
                source[-1][_box(first - low, last - low)] = part / 255
                present.append(label)
    at = ((voxel - low) / (high - low - 1) * 2 - 1).flip(-1)
    sampled = F.grid_sample(
        torch.stack(source)[None], at[None], padding_mode="border", align_corners=True
    )[0]
    masks = torch.zeros((len(volume.organs), *PATCH))
    # Interpolation blurs a thin organ; this restores its edge and keeps where in the voxel it is.
    masks[present] = (sampled[1:] * 2 - 0.45).clamp_(0, 1)
    return sampled[0], masks


def _box(low: Tensor, high: Tensor) -> tuple[slice, ...]:
    return tuple(map(slice, low.tolist(), high.tolist()))
