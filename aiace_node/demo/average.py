"""Makes the synthetic patient: the median of many scans, deformed onto their common mean shape.

    python -m aiace_node.demo.average openkbp/train

All scans are registered at once, by minimising their variance at random points, so that no one
patient serves as the reference. Coordinates here are (x, y, z) in millimetres from the point
midway between the parotids.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from aiace_node.demo.patient import save_average
from aiace_node.geometry.image import AIR_HU, Floats, Grid, Image
from aiace_node.geometry.measure import centre_mm
from aiace_node.training.records import nifti_records

_SCANS = 36
_ORGANS = ("Parotid_L", "Parotid_R", "Bone_Mandible", "Brainstem")
_SIDE = 128
_LOW_MM, _HIGH_MM = torch.tensor([-255.0, -135, -195]), torch.tensor([255.0, 165, 105])
_SPACING_MM = (1.5, 1.5, 2.5)
_POINTS = 12_000
# Distance between control points, blur of the scans, steps, step size.
_STAGES = ((100, 8, 50, 1.5), (50, 5, 60, 1.0), (25, 2.5, 70, 0.6), (11, 0, 110, 0.35))
_STIFFNESS = 0.15
_FAT_HU = -110


@dataclass(frozen=True)
class _Scans:
    """Stacked, each padded to the same shape."""

    hu: Tensor
    features: Tensor
    """What registration compares: tissue against air, soft tissue, bone and the marked organs."""
    spacing_mm: Tensor
    anchor: Tensor
    """The voxel midway between the parotids."""
    slices: Tensor

    def sample(self, volumes: Tensor, points_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Each scan's values at its own points, and whether it reaches that far."""
        voxel = points_mm / self.spacing_mm[:, None] + self.anchor[:, None]
        reached = (voxel[..., 2] >= 0) & (voxel[..., 2] <= self.slices[:, None] - 1)
        return _lookup(volumes, voxel / (_SIDE - 1)), reached[:, None]


def _lookup(volumes: Tensor, fractions: Tensor) -> Tensor:
    where = (2 * fractions - 1)[:, None, None]
    return functional.grid_sample(volumes, where, "bilinear", "border", True)[:, :, 0, 0]


def _read_scans(folder: Path) -> _Scans:
    cases = [record.read() for record in nifti_records(folder)]
    cases = [case for case in cases if set(_ORGANS) <= case.masks.keys()]
    cases.sort(key=lambda case: -np.ptp(case.ct.grid.z_mm))
    rows = []
    for case in cases[:_SCANS]:
        grid, hu = case.ct.grid, case.ct.voxels.clip(AIR_HU, 1800)
        organs = np.any([case.masks[name].voxels for name in _ORGANS], axis=0)
        ramps = [((-800, 0), (0, 1)), ((-120, 80), (0, 0.5)), ((80, 700), (0, 1.2))]
        features = np.stack([sum(np.interp(hu, *ramp) for ramp in ramps), 0.5 * organs])
        spacing_mm = np.array([*grid.spacing_mm, grid.thickness_mm[0]])
        middle_mm = (centre_mm(case.masks["Parotid_L"]) + centre_mm(case.masks["Parotid_R"])) / 2
        anchor = (middle_mm - (*grid.origin_mm, grid.z_mm[0])) / spacing_mm
        padding = [(0, 0), *((0, _SIDE - size) for size in hu.shape)]
        volumes = [np.pad(volume, padding, "edge") for volume in (hu[None], features)]
        rows.append((*volumes, spacing_mm, anchor, len(hu)))
    return _Scans(*(torch.from_numpy(np.float32(column)) for column in zip(*rows, strict=True)))


def _moved(shifts_mm: Tensor, points_mm: Tensor) -> Tensor:
    fractions = ((points_mm - _LOW_MM) / (_HIGH_MM - _LOW_MM)).expand(len(shifts_mm), -1, -1)
    return points_mm + _lookup(shifts_mm, fractions).mT


def _register(scans: _Scans) -> Tensor:
    """Each scan's displacement at the control points."""
    pool_mm = _LOW_MM + (_HIGH_MM - _LOW_MM) * torch.rand(600_000, 3)
    in_body = (scans.sample(scans.hu, pool_mm.expand(_SCANS, -1, -1))[0] > -500).float().mean(0)[0]
    # The head and neck are what the demo shows, so they get more points than the shoulders.
    chance = (in_body > 0.1) * torch.where(pool_mm[:, 2] > -90, 3.0, 1.0)
    pool_mm = pool_mm[torch.multinomial(chance, 600_000, replacement=True)]
    shifts_mm = torch.zeros(_SCANS, 3, 2, 2, 2)
    for gap_mm, blur_mm, steps, step_mm in _STAGES:
        sigma = (0, 0, blur_mm / 3, blur_mm / 4.5, blur_mm / 4.5)
        features = torch.from_numpy(ndimage.gaussian_filter(scans.features, sigma, truncate=2))
        size = ((_HIGH_MM - _LOW_MM) / gap_mm + 1).round().int().flip(0).tolist()
        start_mm = functional.interpolate(shifts_mm, size, mode="trilinear", align_corners=True)
        change_mm = torch.zeros_like(start_mm, requires_grad=True)
        optimiser = torch.optim.Adam([change_mm], step_mm, eps=1e-12, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.15, steps)
        for _ in range(steps):
            jitter_mm = 2 * torch.randn(_POINTS, 3)
            points_mm = pool_mm[torch.randint(len(pool_mm), (_POINTS,))] + jitter_mm
            values, reached = scans.sample(features, _moved(start_mm + change_mm, points_mm))
            mean = (values.detach() * reached).sum(0) / reached.sum(0).clamp(min=1)
            strain = sum((change_mm.diff(dim=axis) / gap_mm).square().mean() for axis in (2, 3, 4))
            optimiser.zero_grad()
            (((values - mean) * reached).square().mean() + _STIFFNESS * strain).backward()
            optimiser.step()
            schedule.step()
            change_mm.data -= change_mm.data.mean(0)
        shifts_mm = start_mm + change_mm.detach()
    return shifts_mm


def _median(scans: _Scans, shifts_mm: Tensor) -> Image:
    x, y, z = map(torch.arange, _LOW_MM.tolist(), _HIGH_MM.tolist(), _SPACING_MM)
    planes = []
    for z_mm in z:
        points_mm = torch.cartesian_prod(z_mm[None], y, x).flip(1)
        values, reached = scans.sample(scans.hu, _moved(shifts_mm, points_mm))
        ranked = np.sort(torch.where(reached, values, torch.inf)[:, 0].numpy().T)
        count = reached[:, 0].sum(0).numpy()[:, None]
        # The mean of the middle third is as crisp as the median, and less grainy.
        middle = abs(np.arange(_SCANS) + 0.5 - count / 2) <= np.maximum(count / 6, 1)
        planes.append(ranked.mean(axis=1, where=middle).reshape(len(y), len(x)))
    origin_mm = (float(x[0]), float(y[0]))
    return Image(
        np.stack(planes), Grid(origin_mm, _SPACING_MM[:2], len(y), len(x), z.double().numpy())
    )


def _sharpen(blurred: Image) -> Image:
    """Undo what 4 mm voxels and averaging do to edges, and to the contrast of fat and muscle."""
    hu = ndimage.gaussian_filter(blurred.voxels, (0, 0.5, 0.5))
    tissue, soft = hu.clip(_FAT_HU), hu.clip(_FAT_HU, 110)
    air = hu - tissue
    tissue += 0.6 * (soft - ndimage.gaussian_filter(soft, (1, 3, 3)))
    hu = ndimage.gaussian_filter(_steepen(tissue, 2) + _steepen(air, 4), (0, 0.55, 0.55))
    return Image(np.where(hu < -950, AIR_HU, hu), blurred.grid)


def _steepen(hu: Floats, gain: float) -> Floats:
    steep = hu + gain * (hu - ndimage.gaussian_filter(hu, (0.6, 1.5, 1.5)))
    # Staying within the neighbours' range keeps halos off the edges.
    low, high = ndimage.minimum_filter(hu, (1, 5, 5)), ndimage.maximum_filter(hu, (1, 5, 5))
    return np.asarray(steep.clip(low, high))


if __name__ == "__main__":
    torch.manual_seed(0)
    training_scans = _read_scans(Path(sys.argv[1]))
    save_average(_sharpen(_median(training_scans, _register(training_scans))))
