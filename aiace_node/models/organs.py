"""From a CT to each organ's continuous field at CT resolution, which is zero on its edge."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from aiace_node.geometry.distance import Field
from aiace_node.geometry.image import Floats, Grid, Hounsfield, Image, Mask
from aiace_node.geometry.measure import occupied_box
from aiace_node.models.engine import Engine
from aiace_node.models.manifest import Label, SegmentationManifest
from aiace_node.models.resample import resample

_MARGIN_VOXELS = 3
_TOUCHING = np.ones((3, 3, 3))
_KEPT_SHARE = 0.25
"""A piece this large, against the organ's largest, is no speck: a mandible may be in two."""
_EDGE_WIDTH_HU, _EDGE_LOGITS = 150.0, 2.5
_CERTAIN = 6.0
"""Logits are clipped here, so that a far-off extreme cannot ring through the cubic kernel."""


def find_organs(
    ct: Image, engine: Engine, manifest: SegmentationManifest
) -> dict[str, Image | None]:
    """Each field covers only its organ's part of the CT's grid. None: not found."""
    grid = _network_grid(ct.grid, manifest.spacing_mm)
    voxels = torch.from_numpy(ct.voxels).to(engine.volumes_on)
    hu = resample(voxels, ct.grid.axes_mm, grid.axes_mm)
    logits = hu.new_empty((len(manifest.labels), *hu.shape), dtype=engine.device.dtype)
    engine.run_volume(hu, manifest.windows_hu, logits)
    return {
        label.name: _organ_field(logits, index, label, grid, ct)
        for index, label in enumerate(manifest.labels)
    }


def _network_grid(grid: Grid, spacing_mm: tuple[float, float, float]) -> Grid:
    z, y, x = map(_cover, grid.axes_mm, reversed(spacing_mm))
    return Grid((float(x[0]), float(y[0])), spacing_mm[:2], len(y), len(x), z)


def _cover(axis_mm: Floats, step_mm: float) -> Floats:
    steps = round((axis_mm[-1] - axis_mm[0]) / step_mm)
    return np.asarray((axis_mm[0] + axis_mm[-1]) / 2 + (np.arange(steps + 1) - steps / 2) * step_mm)


def _organ_field(logits: Tensor, index: int, label: Label, grid: Grid, ct: Image) -> Image | None:
    claimed = (logits[index] > 0).cpu().numpy()
    if box := occupied_box(claimed):
        claimed[box] &= ~_stray_pieces(claimed[box], label.pieces)
    if (box := occupied_box(claimed, _MARGIN_VOXELS)) is None:
        return None
    near = logits[:, *box].to(torch.float32, copy=True)
    own = near[index].clone()
    own[(own > 0) & ~torch.from_numpy(claimed[box]).to(own.device)] = -_CERTAIN / 2
    near[index] = -_CERTAIN
    # Where two organs claim a voxel, the surer one takes it, which can cut off new specks.
    field = (own - near.amax(0).clamp(min=0)).clamp(-_CERTAIN, _CERTAIN)
    field[torch.from_numpy(_stray_pieces(field.cpu().numpy() > 0, label.pieces))] = -_CERTAIN / 2

    coarse = grid.crop(box)
    low, high = (np.array([axis[end] for axis in reversed(coarse.axes_mm)]) for end in (0, -1))
    half_voxel = np.array([*grid.spacing_mm, grid.thickness_mm[0]]) / 2
    fine = ct.crop(ct.grid.box(low - half_voxel, high + half_voxel))
    if fine.voxels.size == 0:
        return None
    values = resample(field, coarse.axes_mm, fine.grid.axes_mm, cubic=True).cpu().numpy()
    if label.edge_hu is not None and max(ct.grid.spacing_mm) < min(grid.spacing_mm):
        values = _sharpened(values, fine.voxels, label)
    return Image(values, fine.grid) if (values > 0).any() else None


def _sharpened(field: Field, hu: Hounsfield, label: Label) -> Field:
    """Let a CT that is finer than the network move a bone's outline to the edge that it shows.

    The image counts only where the network is unsure, so it cannot add a tooth or hollow out the
    marrow.
    """
    assert label.edge_hu is not None
    evidence = ((hu - np.float32(label.edge_hu)) / np.float32(_EDGE_WIDTH_HU)).clip(-1, 1)
    sharp: Field = field + _EDGE_LOGITS * evidence
    box = occupied_box(sharp > 0, margin=1)
    if box is None:
        return field
    part = sharp[box]
    part[_stray_pieces(part > 0, label.pieces)] = -1
    for plane, drawn in zip(part, field[box] > 0, strict=True):
        outside, count = ndimage.label(plane <= 0)
        is_real = np.zeros(count + 1, dtype=np.bool_)
        is_real[0] = is_real[outside[~drawn]] = True
        plane[~is_real[outside]] = 1
    return sharp


def _stray_pieces(inside: Mask, usual_pieces: int) -> Mask:
    """Islands are judged in 3D: on one slice, the tip of a real process looks like a speck."""
    pieces, _ = ndimage.label(inside, _TOUCHING)
    sizes = np.bincount(pieces[inside], minlength=1)
    stray = sizes < _KEPT_SHARE * sizes.max()
    stray[np.argsort(sizes)[-usual_pieces:]] = False
    stray[0] = False
    return np.asarray(stray[pieces])
