import numpy as np
import pytest
import torch

from aiace_node.errors import InputError
from aiace_node.geometry.image import Grid, Image
from aiace_node.geometry.raster import rasterise
from aiace_node.models.nnunet.convert import Choices, import_nnunet
from aiace_node.models.segmenter import Segmenter
from aiace_node.models.store import read_model
from tests.models.nnunet_folder import Folder, make_ct
from tests.node import write_bone_model


def limit_memory(layer, has_room):
    """Returns the sizes of the inputs that the layer gets."""
    sizes = []

    def check(_, inputs):
        sizes.append(inputs[0].numel())
        if not has_room(sizes):
            raise torch.OutOfMemoryError

    layer.register_forward_pre_hook(check)
    return sizes


def organ(segmenter, ct):
    mask = rasterise(segmenter.segment(ct, {}).structures[1].contours, ct.grid)
    assert mask.any()
    return mask


def test_running_out_of_memory_falls_back_to_smaller_tiles_for_that_job(tmp_path):
    write_bone_model(tmp_path)
    segmenter = Segmenter(read_model(tmp_path))
    hu = np.zeros((60, 80, 100), np.int16)
    hu[10:50, 30:55, 20:70] = 900
    ct = Image(hu, Grid((0, 0), (2, 2), 80, 100, np.arange(60) * 3.0))
    whole, room = organ(segmenter, ct), [hu.size // 13]
    # This layer gets a whole tile at once, at half its resolution.
    sizes = limit_memory(segmenter.engine.network.down[0][-1], lambda sizes: sizes[-1] <= room[0])
    assert np.array_equal(organ(segmenter, ct), whole)
    assert sizes[0] == hu.size // 8 and sizes[-1] <= hu.size // 13

    room[0] = 0
    with pytest.raises(InputError, match="too little free memory"):
        organ(segmenter, ct)
    room[0] = hu.size
    organ(segmenter, ct)
    assert sizes[-1] == hu.size // 8


def test_an_nnunet_keeps_its_window_and_starts_afresh(tmp_path):
    model = import_nnunet(Folder(tmp_path).path, tmp_path / "model", Choices("LPS"))
    segmenter, ct = Segmenter(model), make_ct()
    whole = organ(segmenter, ct)
    sizes = limit_memory(segmenter.engine.network, lambda sizes: len(sizes) not in (15, 20))
    assert np.array_equal(organ(segmenter, ct), whole)
    assert set(sizes) == {12 * 20 * 24} and len(sizes) > 20
