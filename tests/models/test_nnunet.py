from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage

from aiace_node.geometry.image import Image
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise
from aiace_node.models.device import REFERENCE
from aiace_node.models.nnunet.convert import Choices, import_nnunet
from aiace_node.models.nnunet.labels import LabelMap
from aiace_node.models.nnunet.network import InstanceNorm
from aiace_node.models.nnunet.scale import Axis
from aiace_node.models.resample import interpolate
from aiace_node.models.segmenter import Segmenter
from tests.models.nnunet_folder import VARIANTS, Folder, make_ct

BODY = {0.0: [np.eye(3)[:, :2]]}


def segment(folder, ct, **choices):
    choices = Choices(**choices or {"training_images": folder.images})
    model = import_nnunet(folder.path, Path(mkdtemp(dir=folder.images.parent), "model"), choices)
    return Segmenter(model, REFERENCE).segment(ct, BODY)


def scores(folder, result, ct):
    expected = folder.masks(folder.predict(ct))
    assert all(0.005 < mask.mean() < 0.9 for mask in expected.values())
    return [dice(rasterise(s.contours, ct.grid), expected[s.name]) for s in result.structures[1:]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_masks_are_those_of_a_plain_predictor(tmp_path, variant):
    folder, ct = Folder(tmp_path, **VARIANTS[variant]), make_ct()
    assert min(scores(folder, segment(folder, ct), ct)) > 0.999


def test_the_comparison_would_show_a_mirrored_import(tmp_path):
    folder, ct = Folder(tmp_path, stored="LAS"), make_ct()
    assert min(scores(folder, segment(folder, ct, orientation="las"), ct)) > 0.999
    assert max(scores(folder, segment(folder, ct, orientation="RAS"), ct)) < 0.9


def test_a_pair_on_the_wrong_sides_holds_the_job(tmp_path):
    labels = {"background": 0, "kidney_left": 1, "kidney_right": 2}
    folder = Folder(tmp_path, dataset={"labels": labels})
    folder.settings["patch_size"] = [28, 44, 44]
    # Bright is left and dark is right, wherever they are.
    weights = folder.checkpoints[0]["network_weights"]
    for name, value in weights.items():
        value.fill_(1.0 if name.endswith(("norm.weight", "all_modules.1.weight")) else 0.0)
    weights["encoder.stages.0.0.convs.0.conv.weight"][:2, 0, 0, 1, 1] = torch.tensor([1.0, -1])
    weights["decoder.stages.0.convs.0.conv.weight"][[0, 1], [4, 5], 0, 1, 1] = 1
    weights["decoder.seg_layers.0.weight"][[1, 2], [0, 1]] = 1
    weights["decoder.seg_layers.0.bias"][0] = 3
    folder.write()
    ct = make_ct()
    hu = np.full(ct.grid.shape, 120, np.int16)
    hu[8:12, 30:38, 60:68], hu[8:12, 30:38, 10:18] = 400, -160

    result = segment(folder, Image(hu, ct.grid))
    left, right = (np.concatenate(s.contours[10.0]).mean(axis=0) for s in result.structures[1:])
    assert (*left, *right) == pytest.approx((33.5, 53.9, -16.5, 53.9), abs=0.7)
    assert result.holds == []
    (hold,) = segment(folder, Image(hu[:, :, ::-1], ct.grid)).holds
    assert "kidney_right lies to the left of kidney_left" in hold
    (hold,) = segment(folder, Image(np.full_like(hu, 120), ct.grid)).holds
    assert "found none" in hold


def test_uneven_slices_are_sampled_at_their_true_positions():
    z_mm = np.array([0.0, 1, 2, 3, 6, 9, 12, 14])
    axis = Axis.of(z_mm, 4.0)
    network_mm = np.interp(axis.network_in_ct, np.arange(8), z_mm)
    assert network_mm == pytest.approx([1, 5, 9, 13])
    assert 1 + 4 * axis.ct_in_network == pytest.approx(z_mm)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_interpolation_is_scipys(order):
    values = np.random.default_rng(0).normal(size=(150, 9))
    rows, columns = np.linspace(-0.4, 149.4, 211), np.array([8.3, 4.5, 0.2])
    grid = np.meshgrid(rows, columns, indexing="ij")
    expected = ndimage.map_coordinates(values, grid, order=order, mode="nearest")
    actual = interpolate(torch.from_numpy(values), {0: (rows, order), 1: (columns, order)})
    assert actual.numpy() == pytest.approx(expected, abs=1e-3)


def test_labels_in_blocks_and_slabs_are_those_of_the_whole_volume():
    noise = np.random.default_rng(2).normal(size=(5, 40, 50, 9))
    logits = torch.from_numpy(ndimage.gaussian_filter(noise, (0, 3, 3, 3))).float() * 100
    logits[0, :, 20:] += 50
    shape = (150, 140, 11)
    positions = [np.linspace(0, n - 1, m) for n, m in zip(logits.shape[1:], shape, strict=True)]
    whole = F.interpolate(logits[None], shape, mode="trilinear", align_corners=True)[0]
    labels = LabelMap(logits.split(7, dim=1), positions, None)
    for value in range(1, 5):
        field, box = labels.field([value])
        lead = (whole[value] - whole[np.arange(5) != value].amax(0)).numpy()
        assert (lead[box] > 0).sum() == (lead > 0).sum() > 0
        assert ((field > 0) != (lead[box] > 0))[np.abs(lead[box]) > 1e-3].sum() == 0
        assert field[field > 0.01] == pytest.approx(lead[box][field > 0.01], rel=0.01)


@torch.no_grad()
def test_normalisation_is_right_for_a_full_size_window_of_mostly_air():
    x = torch.linspace(0.3, 3.3, 4).view(1, 4, 1, 1, 1).repeat(1, 1, 128, 128, 128)
    x[:, :, :10] += torch.randn(1, 4, 10, 128, 128, generator=torch.manual_seed(0)) / 2
    assert (InstanceNorm(4)(x) - F.instance_norm(x)).abs().max() < 0.01
