import copy

import pytest
import torch

from aiace_node.models.packed import pack
from aiace_node.models.unet import UNet


@pytest.mark.parametrize("thickness", [2, 8, 10, 40])
@torch.no_grad()
def test_slabs_give_the_same_logits_as_the_whole(thickness):
    torch.manual_seed(0)
    network, inputs = UNet(3, 2, 3, (4, 4, 4)), torch.randn(1, 2, 24, 8, 12)
    slabs = dict(network.in_slabs(lambda slices: inputs[:, :, slices], 24, thickness))
    assert list(slabs) == list(range(0, 24, thickness))
    assert torch.allclose(torch.cat(list(slabs.values()), dim=2), network(inputs), atol=1e-6)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("dims", [2, 3])
@torch.no_grad()
def test_packing_changes_no_answer_at_any_size(dims):
    torch.manual_seed(0)
    network = UNet(dims, 2, 3, (4, 8, 8))
    for weight in network.parameters():
        weight.normal_(std=0.1)
    pack(packed := copy.deepcopy(network))
    for size in (8, 12, 16, 20, 8):
        inputs = torch.randn(1, 2, *[size] * dims)
        assert torch.allclose(packed(inputs), network(inputs), atol=1e-5)
