"""nnU-Net's way from a CT's voxels to its network's, and back."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from aiace_node.geometry.image import Floats
from aiace_node.models.manifest import NnUNetManifest, Resampling
from aiace_node.models.resample import interpolate

_ANISOTROPY = 3
_EVEN_MM = 0.1


@dataclass(frozen=True)
class Axis:
    """One axis of the CT, and the network's voxels that span the same length."""

    spacing_mm: float
    places: Floats
    """Of the CT's voxels, in steps of `spacing_mm`: 0, 1, 2... unless the slices are uneven."""
    count: int
    """Of the network's voxels."""

    @staticmethod
    def of(centres_mm: Floats, network_mm: float) -> "Axis":
        along_mm, steps = (
            np.abs(centres_mm - centres_mm[0]),
            np.arange(len(centres_mm), dtype=float),
        )
        spacing_mm = round(float(along_mm[-1] / steps[-1]), 7) if len(steps) > 1 else network_mm
        even = np.abs(along_mm - steps * spacing_mm).max() <= _EVEN_MM
        count = max(round(spacing_mm / network_mm * len(steps)), 1)
        return Axis(spacing_mm, steps if even else along_mm / spacing_mm, count)

    @property
    def network_in_ct(self) -> Floats:
        steps = np.arange(len(self.places))
        places = len(steps) / self.count * (np.arange(self.count) + 0.5) - 0.5
        return places + np.interp(places, self.places, steps - self.places)

    @property
    def ct_in_network(self) -> Floats:
        return self.count / len(self.places) * (self.places + 0.5) - 0.5


def network_input(hu: Tensor, axes: list[Axis], manifest: NnUNetManifest) -> Tensor:
    image = hu.to(torch.float32, copy=True)
    if scale := manifest.normalisation:
        image.clamp_(*scale.clip_hu)
        mean, deviation = scale.mean_hu, scale.deviation_hu
    else:
        deviation, mean = map(float, torch.std_mean(image, correction=0))

    how = manifest.image_resampling
    thick = _thick_axis(how, [axis.spacing_mm for axis in axes], list(manifest.spacing_mm))
    together = [number for number in range(3) if number != thick]
    # A spline overshoots at edges; nnU-Net keeps it within what it was given.
    low, high = image.amin(together, keepdim=True), image.amax(together, keepdim=True)
    image = interpolate(image, {n: (axes[n].network_in_ct, how.order) for n in together})
    image = image.clamp_(low, high)
    if thick is not None:
        image = interpolate(image, {thick: (axes[thick].network_in_ct, how.order_z)})
    return image.sub_(mean).div_(max(deviation, 1e-8))


def logit_positions(axes: list[Axis], manifest: NnUNetManifest) -> list[Floats]:
    """Where to interpolate the logits, linearly, for each of the CT's voxels."""
    how = manifest.logit_resampling
    thick = _thick_axis(how, list(manifest.spacing_mm), [axis.spacing_mm for axis in axes])
    positions = []
    for number, axis in enumerate(axes):
        order = how.order_z if number == thick else how.order
        places = axis.ct_in_network if order else np.floor(axis.ct_in_network + 0.5)
        positions.append(places.clip(0, axis.count - 1))
    return positions


def _thick_axis(how: Resampling, from_mm: list[float], to_mm: list[float]) -> int | None:
    """The axis that nnU-Net resamples apart from the others, where voxels are far from cubes."""
    if how.force_separate_z is None:
        spacing = next((mm for mm in (from_mm, to_mm) if max(mm) / min(mm) > _ANISOTROPY), None)
    else:
        spacing = from_mm if how.force_separate_z else None
    return spacing.index(max(spacing)) if spacing and spacing.count(max(spacing)) == 1 else None
