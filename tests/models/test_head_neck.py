"""The bundled model, on the synthetic patient and on real scans."""

import numpy as np
import pytest

from aiace_node.demo.patient import synthetic_ct
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.geometry.image import Image
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise
from aiace_node.models import engine
from aiace_node.models.segmenter import Segmenter
from aiace_node.models.store import WEIGHTS, ModelStore
from aiace_node.training.cases import read_mask
from aiace_node.training.records import nifti_records
from aiace_node.training.segmenter_scores import score_segmenter


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(ModelStore().get("head-neck"))


@pytest.fixture(scope="module")
def ct(head_neck):
    return load_image(read_folder(head_neck / "ct"))


def masks(segmenter, ct):
    result = segmenter.segment(ct)
    assert result.holds == []
    return {s.name: rasterise(s.contours, ct.grid) for s in result.structures}


@pytest.mark.parametrize("name", ["head-neck", "aiace"])
def test_bundled_weights_are_under_10_mb(name):
    assert (ModelStore().get(name).folder / WEIGHTS).stat().st_size < 10e6


def test_the_synthetic_patient_has_every_organ_with_left_at_larger_x(segmenter):
    result = segmenter.segment(synthetic_ct())
    x_mm = {
        s.name: np.concatenate([p for plane in s.contours.values() for p in plane])[:, 0]
        for s in result.structures
    }
    assert result.holds == []
    assert x_mm["Parotid_R"].max() < x_mm["Brainstem"].mean() < x_mm["Parotid_L"].min()


def test_an_organ_that_the_field_of_view_cuts_says_so(segmenter):
    whole = synthetic_ct()
    (parotid,) = (s for s in segmenter.segment(whole).structures if s.name == "Parotid_L")
    middle_mm = np.concatenate([p for plane in parotid.contours.values() for p in plane]).mean(0)
    result = segmenter.segment(whole.crop(whole.grid.box([-1e4] * 3, [middle_mm[0], 1e4, 1e4])))
    cut = [text.partition(":")[0] for text in result.warnings if "field of view" in text]
    assert {"External", "Parotid_L"} <= set(cut) and not {"Parotid_R", "Brainstem"} & set(cut)


def test_the_real_patient_whatever_the_tiles(segmenter, ct, head_neck, monkeypatch):
    drawn = masks(segmenter, ct)
    for organ in ("Brainstem", "Bone_Mandible", "Parotid_L", "Parotid_R"):
        true = read_mask(head_neck / "masks" / f"{organ}.nii.gz", ct.grid)
        assert dice(drawn[organ], true.voxels) > 0.8
    monkeypatch.setitem(engine._TILE_VOXELS, "cpu", 500_000)
    for organ, tiled in masks(segmenter, ct).items():
        assert dice(drawn[organ], tiled) > 0.95, organ


@pytest.mark.parametrize("axes", [(1, 2), (0, 2), (0, 1)], ids=["prone", "feet first", "both"])
def test_a_wrongly_typed_patient_position_is_held(segmenter, ct, axes):
    result = segmenter.segment(Image(np.flip(ct.voxels, axes).copy(), ct.grid))
    assert "patient position" in result.holds[0]


def test_a_chest_is_held(segmenter, thorax):
    result = segmenter.segment(load_image(read_folder(thorax / "ct")))
    assert "another body region" in result.holds[0]


def test_empty_air_is_held(segmenter):
    ct = synthetic_ct().crop((slice(10), slice(64), slice(64)))
    assert "no body" in segmenter.segment(ct).holds[0]


def test_validation_patients(test_data):
    records = nifti_records(test_data / "openkbp" / "validation")
    scores = score_segmenter(ModelStore().get("head-neck"), records)
    assert scores["mean_dice"] >= 0.70
    assert min(organ["dice"] for organ in scores["organs"].values()) >= 0.55
