"""The one inference engine: a stored network, loaded once onto the best device."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from typing import TypeVar

import safetensors.torch
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor

from aiace_node.errors import InputError
from aiace_node.models.device import NATIVE_BFLOAT16, Device, choose_device
from aiace_node.models.manifest import NnUNetManifest
from aiace_node.models.nnunet.network import Ensemble
from aiace_node.models.packed import pack
from aiace_node.models.store import WEIGHTS, StoredModel
from aiace_node.models.unet import UNet, build_network, ct_channels

log = logging.getLogger(__name__)
T = TypeVar("T")

_TILE_VOXELS = {"cpu": 2_600_000, "cuda": 16_000_000}
_SLAB_VOXELS = {"cpu": 250_000, "cuda": 16_000_000}
_HALO_VOXELS = 16


def load_network(model: StoredModel) -> UNet | Ensemble:
    manifest = model.manifest
    network = (
        Ensemble(manifest) if isinstance(manifest, NnUNetManifest) else build_network(manifest)
    )
    try:
        network.load_state_dict(safetensors.torch.load(model.read_weights()))
    except (RuntimeError, SafetensorError) as error:
        cause = "they are not those of the network that the manifest describes"
        raise InputError(f"{model.folder / WEIGHTS}: {cause}") from error
    return network


class Engine:
    def __init__(self, model: StoredModel, device: Device | None = None) -> None:
        self.device = device or choose_device()
        self.network = load_network(model)
        self.tile_voxels = _TILE_VOXELS[self.device.where.type]
        self.volumes_on = self.device.where
        """Where whole volumes belong: beside the network, unless there is no room."""
        self.within_memory(lambda: self.network.to(self.device.where, self.device.dtype).eval())
        if self.device == NATIVE_BFLOAT16 and isinstance(self.network, UNet):
            pack(self.network)

    def within_memory(self, work: Callable[[], T]) -> T:
        """Do `work`, and each time that the GPU's memory runs out, again in less of it.

        Every call starts with full tiles, as whatever took the memory may have gone.
        """
        gpu, cpu = self.device.where, torch.device("cpu")
        for self.volumes_on, parts in ((gpu, 1), (gpu, 4), (cpu, 4), (cpu, 16), (cpu, 64)):
            self.tile_voxels = _TILE_VOXELS[gpu.type] // parts
            with suppress(torch.OutOfMemoryError):
                return work()
            # Only now that the exception is gone are the failed attempt's tensors free.
            torch.cuda.empty_cache()
            log.warning("out of memory on %s", self.device.name)
        raise InputError(
            f"{self.device.name} has too little free memory for this model; stop whatever else "
            "uses it, or set CUDA_VISIBLE_DEVICES to nothing to run on the CPU"
        )

    @torch.inference_mode()
    def run(self, inputs: Tensor) -> Tensor:
        """Logits for (batch, channel, ...) inputs of any size, on the device and in its type."""
        size = inputs.shape[2:]
        padding = self._padding(size)
        inputs = inputs.to(self.device.where, self.device.dtype)
        logits: Tensor = self.network(F.pad(inputs, padding) if any(padding) else inputs)
        return logits[:, :, *map(slice, size)]

    @torch.inference_mode()
    def run_volume(
        self, hu: Tensor, windows_hu: Sequence[tuple[float, float]], out: Tensor
    ) -> None:
        """Put our own 3D network's logits for a whole volume in `out`, a tile at a time."""
        assert isinstance(self.network, UNet)
        for run, keep, place in self._tiles(tuple(hu.shape)):
            padding = self._padding(hu[run].shape)
            tile, target = F.pad(hu[run], padding, value=-1024), out[:, *place]

            def read(slices: slice, tile: Tensor = tile) -> Tensor:
                inputs = ct_channels(tile[None, slices].to(self.device.where), windows_hu)
                return inputs.to(self.device.dtype)

            thickness = max(_SLAB_VOXELS[self.device.where.type] // tile[0].numel() // 2, 4) * 2
            for z, slab in self.network.in_slabs(read, len(tile), thickness):
                first, last = max(z, keep[0].start), min(z + thickness, keep[0].stop)
                if first < last:
                    part = slab[0, :, first - z : last - z, keep[1], keep[2]]
                    target[:, first - keep[0].start : last - keep[0].start] = part

    def _padding(self, size: Sequence[int]) -> list[int]:
        return [side for n in reversed(size) for side in (0, -n % self.network.stride)]

    def _tiles(self, size: tuple[int, ...]) -> list[tuple[tuple[slice, ...], ...]]:
        """Cut a volume into tiles of bounded memory.

        Each is (what to run, the part of the answer to keep, where that part goes). Tiles start on
        the network's stride and overlap by a halo, which hides their seams.
        """
        counts = [1] * len(size)

        def lengths() -> list[int]:
            halos = (min(count - 1, 2) * _HALO_VOXELS for count in counts)
            return [n // count + halo for n, count, halo in zip(size, counts, halos, strict=True)]

        while math.prod(lengths()) > self.tile_voxels and max(lengths()) > 3 * _HALO_VOXELS:
            counts[lengths().index(max(lengths()))] += 1
        spans = [self._spans(n, count) for n, count in zip(size, counts, strict=True)]
        return [tuple(zip(*tile, strict=True)) for tile in product(*spans)]

    def _spans(self, length: int, count: int) -> list[tuple[slice, slice, slice]]:
        step = math.ceil(length / count / self.network.stride) * self.network.stride
        spans = []
        for start in range(0, length, step):
            stop, first = min(start + step, length), max(start - _HALO_VOXELS, 0)
            keep = slice(start - first, stop - first)
            spans.append((slice(first, stop + _HALO_VOXELS), keep, slice(start, stop)))
        return spans
