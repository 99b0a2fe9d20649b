"""Scenes for the click editor to practise on: a few CT slices, and a structure's true outline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from aiace_node.errors import InputError
from aiace_node.geometry.distance import coverage, signed_distance
from aiace_node.geometry.image import Floats, Grid, Image
from aiace_node.geometry.measure import occupied_box, volume_cc
from aiace_node.geometry.structure import Contours, Polygon
from aiace_node.geometry.trace import trace_slice
from aiace_node.models.segmenter import Segmenter
from aiace_node.training.cases import CT, nifti_files, read_mask
from aiace_node.training.dicom_records import find_records
from aiace_node.training.distortion import distort, smooth_noise, warp
from aiace_node.training.painting import paint

_MARGIN_MM = 28.0
_LARGEST_PIXELS = 200
_COARSE_MM = 2.0
_GUESS_SHARE = 0.3


@dataclass(frozen=True)
class Source:
    name: str
    mask: Image
    """Cropped to the structure."""
    ct: Image | None
    guess: NDArray[np.float32] | None
    """The share of each of the mask's voxels that a segmentation model drew."""


@dataclass(frozen=True)
class Scene:
    grid: Grid
    hu: NDArray[np.float32]
    truth: list[list[Polygon]]
    start: list[list[Polygon]]
    """A wrong contour on each slice."""


class Library:
    """Every structure in some folders: cases with a CT, and folders of masks without one."""

    def __init__(self, folders: Sequence[Path], segmenter: Segmenter | None = None) -> None:
        """Some of the wrong contours are then the `segmenter`'s own."""
        groups = [_read_sources(folder, segmenter) for folder in folders]
        self._sources = [source for group in groups for source in group]
        self._scans = [[s for s in group if s.ct] for group in groups if any(s.ct for s in group)]
        if not self._scans:
            raise InputError("the editor needs at least one case with a CT and a mask")
        # Small data sets and small organs get less than an equal turn, but not by their size.
        odds = []
        for group in groups:
            turns = np.array([min(volume_cc(source.mask), 60) ** 0.3 for source in group])
            turns *= [1 + 2 * (s.ct is None and "bone" in s.name.casefold()) for s in group]
            odds.append(turns / turns.sum() * len(group) ** 0.22)
        self._odds = np.concatenate(odds) / np.concatenate(odds).sum()

    def draw(self, slices: int, rng: np.random.Generator) -> Scene:
        """Neighbouring slices, of which the middle one crosses the structure."""
        source = self._sources[rng.choice(len(self._sources), p=self._odds)]
        indices = _slab(source, slices, rng)
        mask, z_mm = source.mask.voxels[indices], source.mask.grid.z_mm[indices]
        ((rows, columns),) = ndimage.find_objects(mask.any(axis=0).view(np.uint8))
        corners = source.mask.grid.to_mm(
            [(columns.start - 0.5, rows.start - 0.5), (columns.stop - 0.5, rows.stop - 0.5)]
        )
        side_mm = float(np.ptp(corners, axis=0).max()) * 1.15 + 2 * _MARGIN_MM
        step_mm = max(np.exp(rng.normal(0.05, 0.2)), side_mm / _LARGEST_PIXELS)
        pixel_mm, pixels = rng.uniform(0.85, 1.25), int(side_mm / step_mm)
        if rng.random() < (0.5 if side_mm > _LARGEST_PIXELS else 0.04):  # As large as a liver.
            pixel_mm *= rng.uniform(1.3, 2.2)
        heights_mm = np.linspace(0, (slices - 1) * rng.uniform(2, 3.3), slices)
        grid = Grid((0, 0), (pixel_mm, pixel_mm), pixels, pixels, heights_mm)

        # Where the CT shows the anatomy round the organ, which way is up is worth learning.
        upright = source.ct is not None and _is_coarse(source.ct) and rng.random() < 0.85
        angle = rng.normal(0, 0.15) if upright or rng.random() < 0.4 else rng.uniform(0, 7)
        offsets_mm = _offsets(pixels, angle, rng) * step_mm
        at_mm = offsets_mm + torch.from_numpy(corners.mean(axis=0)).float()
        smooth = ndimage.gaussian_filter(
            mask.astype(np.float32), (0, *[0.4 if _is_coarse(source.mask) else 0.6] * 2)
        )
        field = _look(smooth, source.mask.grid, at_mm) - 0.48
        truth = [trace_slice(plane, grid) for plane in field.numpy()]
        depth = _depth(truth, grid)

        if source.ct:
            hu = _scan(source.ct, z_mm, at_mm, rng)
        else:
            hu = paint(source.name, depth, self._background(offsets_mm, slices, rng), rng)
        hu = _rescan(hu, rng)
        if source.guess is not None and rng.random() < _GUESS_SHARE:
            wrong = _look(source.guess[indices], source.mask.grid, at_mm) - 0.5
        else:
            wrong = distort(_overrun(depth, rng), rng)
        planes = wrong.numpy() > 0 if rng.random() < 0.6 else wrong.numpy()
        return Scene(grid, hu.numpy(), truth, [trace_slice(plane, grid) for plane in planes])

    def _background(self, offsets_mm: Tensor, slices: int, rng: np.random.Generator) -> Tensor:
        group = self._scans[rng.integers(len(self._scans))]
        other = group[rng.integers(len(group))]
        assert other.ct is not None
        z_mm, y_mm, x_mm = map(rng.choice, other.mask.grid.axes_mm)
        centre_mm = torch.from_numpy(rng.normal((x_mm, y_mm), 10)).float()
        return _scan(other.ct, z_mm + 2.5 * np.arange(slices), offsets_mm + centre_mm, rng)


def _read_sources(root: Path, segmenter: Segmenter | None) -> list[Source]:
    sources = []
    for case in (record.read() for record in find_records(root)):
        knows = segmenter and not case.masks.keys().isdisjoint(segmenter.model.structure_names)
        drawn = segmenter.segment(case.ct).structures if segmenter and knows else []
        guesses = {structure.name: structure.contours for structure in drawn}
        sources += [_source(n, mask, case.ct, guesses.get(n)) for n, mask in case.masks.items()]
    for files in map(nifti_files, sorted({path.parent for path in root.rglob("*.nii*")})):
        if CT not in files:
            sources += [_source(name, read_mask(path), None, None) for name, path in files.items()]
    if not any(sources):
        raise InputError(f"{root} holds no contours")
    return [source for source in sources if source]


def _source(name: str, mask: Image, ct: Image | None, drawn: Contours | None) -> Source | None:
    box = occupied_box(mask.voxels, margin=4)
    if box is None:
        return None
    grid, guess = mask.grid.crop(box), None
    if drawn:
        guess = np.stack([coverage(drawn.get(z_mm, []), grid) for z_mm in grid.z_mm.tolist()])
        guess[:, [0, -1]] = guess[:, :, [0, -1]] = 0  # Beyond the box, its edge is repeated.
    return Source(name, Image(mask.voxels[box].copy(), grid), ct, guess)


def _slab(source: Source, slices: int, rng: np.random.Generator) -> NDArray[np.intp]:
    voxels = source.mask.voxels
    middle = rng.choice(np.flatnonzero(voxels.any(axis=(1, 2))))
    indices = middle + rng.choice([-1, 1]) * (np.arange(slices) - slices // 2)
    return np.asarray(indices.clip(0, len(voxels) - 1))


def _depth(outlines: Sequence[Sequence[Polygon]], grid: Grid) -> Tensor:
    return torch.from_numpy(np.stack([signed_distance(plane, grid) for plane in outlines]))


def _is_coarse(image: Image) -> bool:
    return min(image.grid.spacing_mm) > _COARSE_MM


def _offsets(pixels: int, angle: float, rng: np.random.Generator) -> Tensor:
    """Each pixel's (x, y) from the centre: turned, perhaps mirrored, stretched, slightly bent."""
    line = torch.arange(pixels) - (pixels - 1) / 2
    square = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    turn = turn * np.exp(rng.normal(0, 0.08, 2)) * (rng.choice([-1, 1]), 1)
    bend = smooth_noise(torch.Size((2, pixels, pixels)), rng.uniform(6, 20), rng, 0)
    return square @ torch.from_numpy(turn).float() + bend.movedim(0, -1) * rng.uniform(0.2, 1)


def _look(planes: NDArray[Any], grid: Grid, at_mm: Tensor) -> Tensor:
    at = (at_mm - torch.tensor(grid.origin_mm)) / torch.tensor(grid.spacing_mm)
    return warp(torch.from_numpy(planes).float(), at[..., 1], at[..., 0], "bicubic")


def _scan(ct: Image, z_mm: Floats, at_mm: Tensor, rng: np.random.Generator) -> Tensor:
    indices = np.abs(ct.grid.z_mm - z_mm[:, None]).argmin(axis=1)
    planes = ct.voxels[indices]
    if not _is_coarse(ct) or rng.random() < 0.25:
        return _look(planes, ct.grid, at_mm)
    # Enlarged as they are, bone and air bleed far into the soft tissue beside them. Enlarging on a
    # compressed scale keeps edges as steep as on the fine scans that clinicians edit.
    softness_hu = rng.uniform(60, 300)
    squeezed = _look(np.arcsinh(planes / np.float32(softness_hu)), ct.grid, at_mm)
    if rng.random() < 0.5:
        squeezed = _crisp(squeezed, rng)
    return (torch.sinh(squeezed) * softness_hu).clamp(-1000, 3000)


def _crisp(planes: Tensor, rng: np.random.Generator) -> Tensor:
    """Push each pixel towards the brightest or darkest round it, whichever it is more like."""
    size = (1, *[int(rng.choice([3, 5]))] * 2)
    high, low = (
        torch.from_numpy(extreme(planes.numpy(), size))
        for extreme in (ndimage.maximum_filter, ndimage.minimum_filter)
    )
    side = (planes - low) / (high - low + 1e-3) - 0.5 + smooth_noise(planes.shape, 3, rng) * 0.06
    return torch.lerp(low, high, torch.sigmoid(side * rng.uniform(5, 10)))


def _rescan(hu: Tensor, rng: np.random.Generator) -> Tensor:
    """As another scanner would show it: softer or not, and with its own calibration and noise."""
    noise = torch.randn_like(hu) * rng.uniform(2, 18)
    if rng.random() < 0.3:
        sigma = (0, *[rng.uniform(0.5, 0.9)] * 2)
        hu, noise = torch.from_numpy(ndimage.gaussian_filter(hu + 1.5 * noise, sigma)), noise / 3
    mottle = smooth_noise(hu.shape, 6, rng, 0) * rng.uniform(0, 6)
    return hu * rng.normal(1, 0.06) + rng.normal(0, 10) + mottle + noise


def _overrun(depth: Tensor, rng: np.random.Generator) -> Tensor:
    """Perhaps drawn past the structure's ends."""
    depth, middle = depth.clone(), len(depth) // 2
    for way, stop in ((1, len(depth)), (-1, -1)):
        for index in range(middle + way, stop, way):
            if depth[index].max() < 0 and rng.random() < 0.4:
                depth[index] = depth[index - way] - 1
    return depth
