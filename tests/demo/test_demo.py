import re

import numpy as np
import PIL.Image
import pydicom

from aiace_node.demo.picture import draw_contours
from aiace_node.geometry.image import Grid, Image
from aiace_node.geometry.structure import Structure
from aiace_node.settings import load_settings
from aiace_node.store.database import open_store
from aiace_node.store.tokens import identify
from tests.node import referenced_series
from tests.synthetic import write_series

ORGANS = [
    "Bone_Mandible",
    "Brainstem",
    "Esophagus",
    "Larynx",
    "Parotid_L",
    "Parotid_R",
    "SpinalCord",
]


def test_the_synthetic_patient_goes_all_the_way(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "aiace-demo").mkdir()
    result = cli("demo")
    assert result.code == 0, result.err
    assert not list((tmp_path / "aiace-demo").iterdir())
    out = tmp_path / "aiace-demo-2"

    rtstruct, image = pydicom.dcmread(out / "rtstruct.dcm"), pydicom.dcmread(out / "ct/0001.dcm")
    assert referenced_series(rtstruct).SeriesInstanceUID == image.SeriesInstanceUID
    points = {
        roi.ROIName: np.concatenate([c.ContourData for c in drawn.ContourSequence]).reshape(-1, 3)
        for roi, drawn in zip(
            rtstruct.StructureSetROISequence, rtstruct.ROIContourSequence, strict=True
        )
    }
    assert sorted(points.keys() - {"External"}) == ORGANS
    assert points["Parotid_L"][:, 0].min() > 15 > -15 > points["Parotid_R"][:, 0].max()
    assert (255, 140, 0) in {c for _, c in PIL.Image.open(out / "contours.png").getcolors(10**6)}

    report = (out / "qa-report.html").read_text()
    assert "No clinician made these edits" in report
    assert "Enlarged consistently" in report

    config = re.search(r"serve --config (\S+)", result.out)[1]
    settings = load_settings(tmp_path / config)
    assert f"http://127.0.0.1:{settings.http.port}/#/series/{image.SeriesInstanceUID}" in result.out
    assert identify(open_store(settings), re.search(r"aiace_\w{64}", result.out)[0], "token")
    assert settings.destinations["tps"].folder == out / "accepted"


def test_a_scan_of_something_else_ends_with_the_nodes_reason(cli, tmp_path):
    write_series(tmp_path / "ct", ProtocolName=None)
    result = cli("demo", tmp_path / "ct", "--out", tmp_path / "out")
    assert result.code == 1
    assert result.err.startswith("No contours were sent: the series is held.")
    assert not (tmp_path / "out" / "rtstruct.dcm").exists()


def test_a_series_with_a_gap_is_refused_before_anything_starts(cli, tmp_path):
    write_series(tmp_path / "ct", z_mm=[0, 3, 6, 12])
    result = cli("demo", tmp_path / "ct", "--out", tmp_path / "out")
    assert (result.code, "Slices look lost" in result.err) == (1, True)
    assert not (tmp_path / "out").exists()


def test_the_picture_puts_contours_on_their_pixels_and_left_on_the_right():
    voxels = np.full((1, 100, 200), -1000, np.int16)
    voxels[0, 20:30, 150:170] = 1000
    ct = Image(voxels, Grid((-100, -100), (1, 2), 100, 200, np.array([5.0])))
    square = np.array([[49.5, -61], [69.5, -61], [69.5, -41], [49.5, -41]])
    left = Structure("Left", {5.0: [square]}, (255, 0, 0))
    right = Structure("Right", {5.0: [-square]}, (0, 0, 255))
    red, green, blue = np.array(draw_contours(ct, [left, right]))[40:400, 40:370].T.astype(int)

    def centre(mask):
        return np.argwhere(mask).mean(axis=0)

    np.testing.assert_allclose(centre(red - green > 100), centre(green > 128), atol=0.7)
    assert centre(red - green > 100)[0] > centre(blue - green > 100)[0]
