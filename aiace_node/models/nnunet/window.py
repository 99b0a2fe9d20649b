"""nnU-Net's sliding window, holding only one layer of windows at a time."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aiace_node.errors import InputError
from aiace_node.models.engine import Engine
from aiace_node.models.manifest import NnUNetManifest


def slide(image: Tensor, engine: Engine, manifest: NnUNetManifest) -> Iterator[Tensor]:
    """The (output, ...) logits of a normalised image, in slabs along its first axis."""
    size, patch = image.shape, manifest.patch_size
    short = [max(p - n, 0) for n, p in zip(size, patch, strict=True)]
    if any(short):
        image = F.pad(image, [side for n in reversed(short) for side in (n // 2, n - n // 2)])
    first, rows, columns = (slice(s // 2, s // 2 + n) for s, n in zip(short, size, strict=True))
    layers, *across = (
        _windows(n, p, manifest.step, image) for n, p in zip(image.shape, patch, strict=True)
    )
    logits = image.new_zeros((manifest.outputs, patch[0], *image.shape[1:]))
    for number, (layer, layer_weights) in enumerate(layers):
        for (a, a_weights), (b, b_weights) in product(*across):
            answer = engine.run(image[None, None, layer, a, b])[0].to(image.device)
            weights = layer_weights[:, None, None] * a_weights[:, None] * b_weights
            logits[:, :, a, b].addcmul_(answer, weights)
        done = (
            layers[number + 1][0].start if number + 1 < len(layers) else layer.stop
        ) - layer.start
        slab = logits[:, :done][:, first, rows, columns].clone()
        if not slab.sum().isfinite():
            raise InputError(f"the network's numbers overflowed on {engine.device.name}")
        yield slab
        for channel in logits:
            channel.copy_(F.pad(channel[done:], (0, 0, 0, 0, 0, done)))


def _windows(length: int, size: int, step: float, like: Tensor) -> list[tuple[slice, Tensor]]:
    """Windows along one axis, with Gaussian weights that add up to 1 everywhere.

    They do so in three dimensions too, as both the Gaussian and the windows' lattice are products.
    """
    count = math.ceil((length - size) / (size * step)) + 1
    starts = [round((length - size) / max(count - 1, 1) * number) for number in range(count)]
    windows = [slice(start, start + size) for start in dict.fromkeys(starts)]
    gaussian = np.exp(-0.5 * ((np.arange(size) - size // 2) / (size / 8)) ** 2)
    total = np.zeros(length)
    for window in windows:
        total[window] += gaussian
    return [(window, torch.from_numpy(gaussian / total[window]).to(like)) for window in windows]
