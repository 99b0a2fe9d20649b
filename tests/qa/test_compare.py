"""`aiace-node qa compare`."""

import json

import numpy as np
import pydicom
import pytest

from tests.qa.shapes import cord, ellipse, ellipsoid, grid_of, shifted
from tests.qa.studies import structure_set, write_pair

GRID = grid_of()
BALL = ellipsoid(GRID, 15)
ECLIPSE = ["BRAIN_STEM", "SPINAL_CORD", "PAROTID_LT", "PAROTID_RT"]


@pytest.fixture
def compare(cli):
    def run(automatic, adjusted, ct, *options):
        code, out, err = cli("qa", "compare", automatic, adjusted, "--ct", ct, "--json", *options)
        assert code == 0, err
        return json.loads(out)["structures"]

    return run


def files(root, number=0):
    return root / f"automatic/{number}.dcm", root / f"adjusted/{number}.dcm", root / "ct"


def move_contours(path, roi_name, move, out=None):
    """`move` gets the index and the (n, 3) points of each of the structure's contours."""
    dataset = pydicom.dcmread(path, force=True)
    (number,) = (r.ROINumber for r in dataset.StructureSetROISequence if r.ROIName == roi_name)
    (drawing,) = (c for c in dataset.ROIContourSequence if c.ReferencedROINumber == number)
    for index, contour in enumerate(drawing.ContourSequence):
        points = move(index, np.array(contour.ContourData, dtype=float).reshape(-1, 3))
        contour.ContourData = [f"{value:.2f}" for value in points.ravel()]
    dataset.save_as(out or path)


def test_every_status(tmp_path, compare, cli):
    automatic = {"Same": BALL, "Grown": BALL, "Gone": BALL, "Emptied": BALL, "Heart": BALL}
    adjusted = {"SAME": BALL, "Grown": ellipsoid(GRID, 17), "Emptied": {}, "GTV": BALL}
    adjusted |= {"Heart": BALL, "Heart (1)": BALL, "Missed": BALL}
    write_pair(tmp_path, 0, GRID, automatic | {"Missed": {}, "Absent": {}}, adjusted)
    found = compare(*files(tmp_path))
    assert {name: (each["status"], each["missed"]) for name, each in found.items()} == {
        "Same": ("unchanged", False),
        "Grown": ("edited", False),
        "Gone": ("deleted", False),
        "Emptied": ("deleted", False),
        "Heart": ("not_measurable", False),
        "Missed": ("added", True),
        "Absent": ("not_measurable", True),
        "GTV": ("added", False),
    }
    assert "ambiguous" in found["Heart"]["note"]
    assert found["Grown"]["adjustment_mm"]["median"] == pytest.approx(2, abs=0.2)
    assert (found["Same"]["dice"], found["Same"]["hd95_mm"]) == (1, 0)

    automatic, adjusted, ct = files(tmp_path)
    lines = cli("qa", "compare", automatic, adjusted, "--ct", ct).out.splitlines()
    assert lines[2].split()[:2] == ["Grown", "edited"]
    assert "+2.0" in lines[2]


def test_settings_give_the_threshold_and_aliases(tmp_path, compare):
    write_pair(tmp_path, 0, GRID, {"SpinalCord": BALL}, {"Myelon": shifted(BALL, 0.8)})
    (config := tmp_path / "node.toml").write_text(
        'qa = {unchanged_mm = 1.0, aliases = {SpinalCord = "Myelon"}}'
    )
    assert compare(*files(tmp_path))["SpinalCord"]["status"] == "deleted"
    assert compare(*files(tmp_path), "--config", config)["SpinalCord"]["status"] == "unchanged"


def test_a_keyhole_that_comes_back_nested_is_unchanged(tmp_path, compare):
    ring = {"Ring": {z: [ellipse(50, 50, 20), ellipse(48, 52, 6)] for z in (3.0, 6.0)}}
    ct = write_pair(tmp_path, 0, GRID, ring, ring)
    files(tmp_path)[1].write_bytes(structure_set(ct, ring, holes="nested"))
    assert compare(*files(tmp_path))["Ring"]["status"] == "unchanged"


def test_contours_off_the_slices_are_not_taken_for_a_deletion(tmp_path, compare):
    both = {"Off": cord(GRID, 2, 9), "Partly": cord(GRID, 2, 9)}
    write_pair(tmp_path, 0, GRID, both, both)
    adjusted = files(tmp_path)[1]
    move_contours(adjusted, "Off", lambda _, points: np.add(points, (0, 0, 1)))
    move_contours(adjusted, "Partly", lambda i, points: np.add(points, (0, 0, i == 0)))
    found = compare(*files(tmp_path))
    assert found["Off"]["status"] == "not_measurable"
    assert "1 of 8 contour planes" in found["Partly"]["note"]


def test_what_is_not_a_pair_is_refused(tmp_path, cli):
    for number in (0, 1):
        write_pair(tmp_path, number, GRID, {"Ball": BALL}, {"Ball": BALL}, PatientID="SAME")
    automatic, adjusted, ct = files(tmp_path)
    (half := tmp_path / "half.dcm").write_bytes(adjusted.read_bytes()[:-9000])
    for second, folder, cause in (
        (files(tmp_path, 1)[1], ct, "another CT series"),
        (adjusted, ct / "1", "another CT series"),
        (adjusted, tmp_path / "adjusted", "does not hold the CT series"),
        (half, ct, "half.dcm cannot be read"),
    ):
        code, out, err = cli("qa", "compare", automatic, second, "--ct", folder)
        assert (code, out) == (1, "")
        assert cause in err


def test_a_real_trip_through_eclipse_changes_nothing(head_neck, compare):
    trial, eclipse = head_neck / "rtstruct-trial.dcm", head_neck / "rtstruct-eclipse.dcm"
    found = compare(trial, eclipse, head_neck / "ct")
    assert [found[name]["status"] for name in ECLIPSE] == ["unchanged"] * 4
    assert (found["GTV"]["status"], found["Brain"]["status"]) == ("deleted", "added")


@pytest.mark.parametrize("edit_mm", [2, -2])
def test_a_2_mm_edit_on_one_slice_shows_through_it(head_neck, tmp_path, compare, edit_mm):
    def nudge(index, points):
        """Moves the four most lateral vertices of one slice."""
        points[np.argsort(points[:, 0])[-4:], 0] += edit_mm * (index == 7)
        return points

    edited = tmp_path / "edited.dcm"
    move_contours(head_neck / "rtstruct-eclipse.dcm", "PAROTID_LT", nudge, edited)
    found = compare(head_neck / "rtstruct-trial.dcm", edited, head_neck / "ct")
    assert [name for name in ECLIPSE if found[name]["status"] != "unchanged"] == ["PAROTID_LT"]
    assert found["PAROTID_LT"]["status"] == "edited"
    assert 4 < found["PAROTID_LT"]["added_path_length_mm"] < 20
