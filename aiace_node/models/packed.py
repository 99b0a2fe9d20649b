"""Convolutions for a CPU, with their weights laid out once and not at every call.

These are the operators that `torch.compile` would choose, without its need for a C++ compiler.
"""

from functools import lru_cache, partial
from itertools import pairwise

import torch
from torch import Tensor, nn

_SHAPES_KEPT = 3
"""The best layout depends on the input's shape, and the editor has three."""


class _Packed(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.Conv3d) -> None:
        super().__init__()
        self.activation = "none"
        self._bias, self._layer = conv.bias, (conv.padding, conv.stride, conv.dilation, conv.groups)
        reorder = torch.ops.mkldnn._reorder_convolution_weight
        self._weight = lru_cache(_SHAPES_KEPT)(partial(reorder, conv.weight, *self._layer))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = torch.ops.mkldnn._convolution_pointwise.default(
            x, self._weight(x.shape), self._bias, *self._layer, self.activation, (), ""
        )
        return result


def pack(network: nn.Module) -> None:
    """In place, for inference only. A ReLU that follows a convolution becomes part of it."""
    for module in list(network.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, nn.Conv2d | nn.Conv3d):
                setattr(module, name, _Packed(child))
        if isinstance(module, nn.Sequential):
            for index, (layer, after) in enumerate(pairwise(list(module)), start=1):
                if isinstance(layer, _Packed) and isinstance(after, nn.ReLU):
                    layer.activation, module[index] = "relu", nn.Identity()
