"""An nnU-Net's folds as one network, built by nnU-Net's own architecture package."""

from itertools import combinations

import torch
from torch import Tensor, nn

from aiace_node.errors import InputError
from aiace_node.models.manifest import Architecture, NnUNetManifest


class Ensemble(nn.Module):
    """The mean logits, in float32, of every fold on every mirror image of one window."""

    stride = 1
    """Windows have the planned size, so need no padding."""

    def __init__(self, manifest: NnUNetManifest) -> None:
        super().__init__()
        self.folds = nn.ModuleList(
            _build(manifest.architecture, manifest.outputs) for _ in range(manifest.folds)
        )
        axes = [2 + axis for axis in manifest.mirror_axes]
        self.mirrors = [some for n in range(1, len(axes) + 1) for some in combinations(axes, n)]
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        total = self._sum(x)
        for axes in self.mirrors:
            total += self._sum(x.flip(axes)).flip(axes)
        return total.div_(len(self.folds) * (1 + len(self.mirrors)))

    def _sum(self, x: Tensor) -> Tensor:
        x = x.to(memory_format=torch.channels_last_3d)
        total: Tensor = self.folds[0](x).float()
        for fold in self.folds[1:]:
            total += fold(x)
        return total


def _instance_norm(channels: int) -> nn.Module:
    """The same function as InstanceNorm3d, which would undo the channels-last layout each time."""
    return nn.GroupNorm(channels, channels)


def _build(architecture: Architecture, outputs: int) -> nn.Module:
    try:
        from dynamic_network_architectures.architectures import unet
    except ImportError:
        advice = "in aiace-node's folder, run pip install '.[nnunet]'"
        raise InputError(f"nnU-Net models need the nnunet extra: {advice}") from None
    build = {"PlainConvUNet": unet.PlainConvUNet, "ResidualEncoderUNet": unet.ResidualEncoderUNet}
    network: nn.Module = build[architecture.network](
        1,
        len(architecture.features),
        architecture.features,
        nn.Conv3d,
        architecture.kernel_sizes,
        architecture.strides,
        architecture.encoder_blocks,
        outputs,
        architecture.decoder_blocks,
        conv_bias=True,
        norm_op=_instance_norm,
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    )
    # Leave each layer one name, so that its weights are stored once.
    del network.get_submodule("decoder").encoder
    for block in [module for module in network.modules() if hasattr(module, "all_modules")]:
        for alias, _ in list(block.named_children()):
            if alias != "all_modules":
                delattr(block, alias)
    return network
