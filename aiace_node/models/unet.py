"""The network of both bundled models: a residual U-Net, in 2D or 3D.

It has no normalisation layers, so a voxel's answer depends on its surroundings alone, whatever
tile or batch it is in.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from aiace_node.models.manifest import Manifest, SegmentationManifest

EDITOR_HINTS = 13
"""The editor's input channels besides the CT's; see `aiace_node.editing.window`."""


def _conv(dims: int, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    conv = (nn.Conv2d if dims == 2 else nn.Conv3d)(inputs, outputs, size, stride, size // 2)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return conv


class _Residual(nn.Module):
    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        self.first, self.second = _conv(dims, width, width), _conv(dims, width, width)
        # Starting as the identity keeps the signal's scale without normalisation.
        nn.init.zeros_(self.second.get_parameter("weight"))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.second(torch.relu_(self.first(x))).add_(x))


class UNet(nn.Module):
    """The finest level, where a layer costs most, has the fewest layers."""

    def __init__(self, dims: int, inputs: int, outputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.stride = 2 ** (len(widths) - 1)
        """Input sizes must be multiples of this."""
        self.layout = torch.channels_last if dims == 2 else torch.channels_last_3d
        self.stem = nn.Sequential(_conv(dims, inputs, widths[0]), nn.ReLU(inplace=True))
        self.down, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for fine, coarse in pairwise(widths):
            shrink = _conv(dims, fine, coarse, stride=2)
            self.down.append(nn.Sequential(shrink, nn.ReLU(inplace=True), _Residual(dims, coarse)))
            grow = nn.ConvTranspose2d if dims == 2 else nn.ConvTranspose3d
            self.up.append(grow(coarse, fine, 2, 2))
            self.merge.append(nn.Sequential(_conv(dims, fine, fine), nn.ReLU(inplace=True)))
        self.head = _conv(dims, widths[0], outputs, size=1)
        nn.init.normal_(self.head.get_parameter("weight"), std=0.02)
        self.to(memory_format=self.layout)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        fine = self.stem(x.contiguous(memory_format=self.layout))
        return self._finish(self._deepen(self.down[0](fine), 1), fine)

    def in_slabs(
        self, read: Callable[[slice], Tensor], depth: int, thickness: int
    ) -> Iterator[tuple[int, Tensor]]:
        """The same logits as `forward`, as (first slice, slab), in a fraction of the memory.

        `read` gives some of a 3D input's `depth` slices. The finest level, which is most of the
        memory, never exists whole.
        """

        def fine(start: int, stop: int) -> Tensor:
            first = max(start - 1, 0)
            inputs = read(slice(first, stop + 1)).contiguous(memory_format=self.layout)
            features: Tensor = self.stem(inputs)
            return features[:, :, start - first : stop - first]

        shrink, activation, residual = self.down[0].children()
        starts = range(0, depth, thickness)
        halves = (shrink(fine(max(z - 2, 0), z + thickness))[:, :, bool(z) :] for z in starts)
        coarse = self._deepen(residual(activation(torch.cat(list(halves), dim=2))), 1)
        for z in starts:
            start, stop = max(z - 2, 0), z + thickness + 2
            logits = self._finish(coarse[:, :, start // 2 : stop // 2], fine(start, stop))
            yield z, logits[:, :, z - start : z - start + thickness]

    def _deepen(self, x: Tensor, level: int) -> Tensor:
        """Add to `level`'s features what the coarser levels make of them."""
        if level == len(self.down):
            return x
        merged: Tensor = self.merge[level](
            self.up[level](self._deepen(self.down[level](x), level + 1)).add_(x)
        )
        return merged

    def _finish(self, coarse: Tensor, fine: Tensor) -> Tensor:
        logits: Tensor = self.head(self.merge[0](self.up[0](coarse).add_(fine)))
        return logits


def build_network(manifest: Manifest) -> UNet:
    windows = len(manifest.windows_hu)
    if isinstance(manifest, SegmentationManifest):
        network = UNet(3, windows, len(manifest.labels), manifest.widths)
        # Nearly every voxel is background; starting there spares the first steps a huge loss.
        nn.init.constant_(network.head.get_parameter("bias"), -4.0)
        return network
    return UNet(2, windows + EDITOR_HINTS, 1, manifest.widths)


def ct_channels(hu: Tensor, windows_hu: Sequence[tuple[float, float]]) -> Tensor:
    """(batch, ...) Hounsfield units to (batch, window, ...) between 0 and 1. Air is 0."""
    # Channels go last, where `torch.stack` takes four times as long.
    scaled = hu.new_empty(*hu.shape, len(windows_hu), dtype=torch.result_type(hu, 1.0))
    for index, (low, high) in enumerate(windows_hu):
        scaled[..., index] = (hu - low) / (high - low)
    return scaled.clamp_(0, 1).movedim(-1, 1)
