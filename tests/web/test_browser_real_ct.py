"""From a click in Chromium to the planning system and QA, on the real CT."""

import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect
from pydicom.uid import generate_uid

from tests.web.browser import EditorPage
from tests.web.shapes import away_mm, open_draft, rois, standing, structure
from tests.web.test_drafts import qa_case

MARKER_MM = (90.0, 0.0)
"""From the image's centre, towards the patient's left."""


@pytest.fixture
def storescp(node, program, tmp_path):
    command = [program("storescp"), "--output-directory", tmp_path]
    with subprocess.Popen([*command, str(node.settings.destinations["dcmtk"].port)]) as process:
        yield tmp_path
        process.terminate()


def real_ct(folder, position):
    """With a bright marker on the patient's left. Returns the images and the marker's (x, y)."""
    images = [pydicom.dcmread(path) for path in (folder / "ct").iterdir()]
    series_uid = generate_uid()
    for image in images:
        assert list(image.ImageOrientationPatient) == [1, 0, 0, 0, 1, 0]
        pixels, (dy, dx) = image.pixel_array.copy(), image.PixelSpacing
        x, y, z = image.ImagePositionPatient
        row, column = 256, 256 + round(MARKER_MM[0] / dx)
        pixels[row - 2 : row + 3, column - 2 : column + 3] = 1300
        if position == "FFP":
            pixels = pixels[::-1]
            image.ImageOrientationPatient = [1, 0, 0, 0, -1, 0]
            image.ImagePositionPatient = [x, round(y + (image.Rows - 1) * dy, 4), z]
        image.PixelData, image.PatientPosition = pixels.tobytes(), position
        image.SeriesInstanceUID, image.SOPInstanceUID = series_uid, generate_uid()
        image.ProtocolName, image.PatientName = "real", f"Test^{position}"
    return images, (x + column * dx, y + row * dy)


def true_boundary(folder, organ):
    """The z of the organ's largest slice, and the second observer's border pixels on it, in mm."""
    mask = nibabel.load(folder / "masks" / f"{organ}.nii.gz")
    voxels = np.asarray(mask.dataobj) > 0
    index = voxels.sum(axis=(0, 1)).argmax()
    plane = voxels[..., index]
    inner = np.all([np.roll(plane, s, axis) for s in (1, -1) for axis in (0, 1)], axis=0)
    border = [(i, j, index) for i, j in np.argwhere(plane & ~inner)]
    points = nibabel.affines.apply_affine(mask.affine, border) * (-1, -1, 1)
    return points[0, 2], points[:, :2]


def vertices(polygons):
    """To a micrometre and without repeats, since reading drops spikes that have no area."""
    return np.unique(np.concatenate([np.empty((0, 3)), *polygons]).round(3), axis=0)


@pytest.mark.parametrize("position", ["HFS", "FFP"])
def test_a_click_reaches_the_planning_system_and_qa(
    position, head_neck, api, node, send, storescp, new_page
):
    images, marker = real_ct(head_neck, position)
    uid = send("done", images)
    draft = open_draft(api, uid)
    z_mm = draft["series"]["z_mm"]
    true_z, border = true_boundary(head_neck, "Parotid_L")
    index = int(np.abs(np.array(z_mm) - true_z).argmin())
    before, color = standing(draft, "Parotid_L"), structure(draft, "Parotid_L")["color"]
    target = max(border, key=lambda point: away_mm(before[z_mm[index]], point))
    assert away_mm(before[z_mm[index]], target) > 2

    page = new_page("Clinician")
    page.goto("/")
    page.get_by_role("link", name=f"Test, {position}").click()
    editor = EditorPage(page)
    expect(editor.viewport).to_contain_text(images[0].PatientID)
    editor.select("Parotid_L")
    editor.go_to(index)

    # Left is left: the marker and the left parotid are on the side of the screen that says L.
    left, right = (page.locator(".viewport .letter", has_text=s).bounding_box() for s in "LR")
    assert right["x"] < editor.centre[0] < editor.on_screen(marker)[0] < left["x"]
    assert editor.on_screen(target)[0] > editor.centre[0]
    assert editor.pixels_at(marker, reach=1).min() > 240
    assert editor.pixels_at((marker[0] - 2 * MARKER_MM[0], marker[1]), reach=1).min() < 200

    page.mouse.move(*editor.on_screen(target))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    page.keyboard.up("Control")
    start = editor.on_screen(target)
    editor.drag(start, start + np.array([-130, 45]), button="right")
    assert editor.on_screen(target) == pytest.approx(start + np.array([-130, 45]), abs=2)

    def outline():
        return standing(open_draft(api, uid), "Parotid_L")

    assert not editor.shows(color, target, reach=6)
    editor.click(target)
    edited = outline()
    assert editor.shows(color, target, reach=6)
    assert away_mm(edited[z_mm[index]], target) < 0.75
    editor.press("Control+z")
    assert outline() == before and not editor.shows(color, target, reach=6)
    editor.press("Control+y")
    assert outline() == edited and editor.shows(color, target, reach=6)
    editor.accept()

    node.wait_until(lambda: node.history(uid).results[-1].deliveries[0].state == "sent")
    automatic, accepted = (
        rois(pydicom.dcmread(storescp / f"RS.{result.sop_instance_uid}"))
        for result in node.history(uid).results
    )
    algorithm, polygons = accepted.pop("Parotid_L")
    on_slice = [polygon for polygon in polygons if abs(polygon[0][2] - true_z) < 0.1]
    assert algorithm == "SEMIAUTOMATIC" and away_mm(on_slice, target) < 0.75
    assert list(accepted) == [name for name in automatic if name != "Parotid_L"]
    for name, (algorithm, polygons) in accepted.items():
        assert algorithm == automatic[name][0] != "SEMIAUTOMATIC"
        assert np.array_equal(vertices(polygons), vertices(automatic[name][1])), name

    case = qa_case(node, uid)
    assert case.observer == "Clinician"
    edits = {one.organ: one.clicks for one in case.outcomes if one.status == "edited"}
    assert edits == {"Parotid_L": 1}
