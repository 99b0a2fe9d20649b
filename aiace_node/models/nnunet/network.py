"""An nnU-Net's folds as one network, built by nnU-Net's own architecture package."""

from itertools import combinations

import torch
import torch.nn.functional as F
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


class InstanceNorm(nn.Module):
    """InstanceNorm3d for one window, keeping the channels-last layout that convolutions like.

    GroupNorm and BatchNorm keep it too, but on the CPU they add up a whole channel in one float,
    which for the two million voxels of a real window gives nonsense. Here each column of voxels
    has its own mean and variance first.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last_3d)
        columns = x[0].movedim(0, -1).flatten(2).flatten(0, 1)
        # Running statistics in float32 make the answer float32 too.
        unused = x.new_zeros((2, columns.shape[1]), dtype=torch.float32)
        means, variances = torch.batch_norm_update_stats(columns, unused[0], unused[1], 0)
        means, variances = means.view(-1, x.shape[1]), variances.view(-1, x.shape[1])
        mean = means.mean(0)
        variance = (variances + (means - mean).square()).mean(0)
        return F.batch_norm(x, mean, variance, self.weight.float(), self.bias.float())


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
        norm_op=InstanceNorm,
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
