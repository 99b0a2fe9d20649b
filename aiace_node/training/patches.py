"""Augmented 3D patches for training a segmentation network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor

from aiace_node.geometry.image import Floats
from aiace_node.models.resample import resample
from aiace_node.training.artefacts import AIR_HU, vary_scan
from aiace_node.training.cases import Case

PATCH = (48, 56, 56)


@dataclass(frozen=True)
class Volume:
    """A case, ready to cut patches from. Vectors are in array order: z, y, x."""

    hu: Tensor
    masks: Tensor
    """(label, z, y, x), 0 to 255."""
    spacing_mm: Floats
    centres: list[NDArray[np.intp]]
    """Some voxels of each label, none where it was not contoured; then some of the whole body."""


def prepare(case: Case, labels: Sequence[str], spacing_mm: Floats) -> Volume:
    """Keep the case's own voxels unless they are finer than the network's."""
    axes = case.ct.grid.axes_mm
    steps = np.maximum([np.median(np.diff(axis)) for axis in axes], spacing_mm * 0.6)
    even = [
        np.arange(axis[0], axis[-1] + 1e-3, step) for axis, step in zip(axes, steps, strict=True)
    ]
    hu = resample(torch.from_numpy(case.ct.voxels), axes, even).round().short()
    masks = torch.zeros((len(labels), *hu.shape), dtype=torch.uint8)
    for index, name in enumerate(labels):
        if name in case.masks:
            masks[index] = resample(torch.from_numpy(case.masks[name].voxels), axes, even) * 255
    regions = (np.argwhere(region.numpy()) for region in (*(masks > 127), hu > -500))
    return Volume(hu, masks, steps, [at[:: len(at) // 500 + 1].copy() for at in regions])


def draw_patch(
    volumes: Sequence[Volume],
    mirrored: list[int] | None,
    spacing_mm: Floats,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor, Tensor]:
    """HU, masks, and where each mask is known. `mirrored` gives each label's other side.

    Organs take equal turns, however rarely they were contoured.
    """
    region = -1 if rng.random() < 0.25 else int(rng.integers(len(volumes[0].masks)))
    having = [volume for volume in volumes if len(volume.centres[region])]
    volume = having[rng.integers(len(having))]
    centre = rng.choice(volume.centres[region]) + rng.uniform(-0.25, 0.25, 3) * PATCH * (
        spacing_mm / volume.spacing_mm
    )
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
    contoured = torch.tensor([len(at) > 0 for at in volume.centres[:-1]])
    known = contoured[:, None, None, None] & scanned
    if mirrored and rng.random() < 0.5:
        return hu.flip(-1), masks[mirrored].flip(-1), known[mirrored].flip(-1)
    return hu, masks, known


def other_side(name: str) -> str:
    """Parotid_R for Parotid_L; a name without a side is its own mirror image."""
    swap = {"L": "R", "R": "L", "l": "r", "r": "l", "Left": "Right", "Right": "Left"}
    swap |= {"left": "right", "right": "left", "Lt": "Rt", "Rt": "Lt", "LT": "RT", "RT": "LT"}
    return "_".join(swap.get(word, word) for word in name.split("_"))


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
    box = [slice(a, b) for a, b in zip(low.tolist(), high.tolist(), strict=True)]
    near = volume.masks[:, *box]
    present = near.flatten(1).amax(1) > 0
    source = torch.cat([volume.hu[None, *box].float(), near[present] / 255])
    at = ((voxel - low) / (high - low - 1) * 2 - 1).flip(-1)
    sampled = F.grid_sample(source[None], at[None], padding_mode="border", align_corners=True)[0]
    masks = torch.zeros((len(near), *PATCH))
    # Interpolation blurs a thin organ; this restores its edge and keeps where in the voxel it is.
    masks[present] = (sampled[1:] * 2 - 0.45).clamp_(0, 1)
    return sampled[0], masks
