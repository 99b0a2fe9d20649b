import numpy as np
import pytest
from scipy import ndimage

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.geometry.image import Grid, Image
from aiace_node.geometry.raster import rasterise
from aiace_node.models.body import body_outline, body_remark

GRID = Grid((-250, -250), (1, 1), 501, 501, np.arange(3) * 3.0)
X, Y = np.meshgrid(GRID.x_mm, GRID.y_mm)


def oval(x, y, a, b):
    return ((X - x) / a) ** 2 + ((Y - y) / b) ** 2 < 1


def slab(top, thickness, half_width):
    return (top <= Y) & (top + thickness > Y) & (np.abs(X) < half_width)


TRUNK = oval(5, 0, 160, 105) & (Y < 100)
LUNGS = oval(-70, 0, 50, 75) | oval(80, 0, 50, 70)
ARMS = oval(-205, 20, 35, 40) | oval(215, -10, 30, 35)
HEAD = oval(3, -30, 75, 95)
COUCH = [(slab(100, 50, 240), 100), (slab(102, 46, 238), -900)]


def scan(*layers):
    """Later layers cover earlier ones; blurred and noisy like a scan."""
    plane = np.full(X.shape, -1000.0)
    for mask, hu in layers:
        plane[mask] = hu
    noise = np.random.default_rng(0).normal(0, 12, GRID.shape)
    return (ndimage.gaussian_filter(plane, 0.6) + noise).astype(np.int16)


def assert_outlines(voxels, expected, within_mm):
    found = rasterise(body_outline(Image(voxels, GRID)), GRID)
    to_edge = ndimage.distance_transform_edt(expected) + ndimage.distance_transform_edt(~expected)
    assert to_edge[(found != expected).any(axis=0)].max(initial=0) <= within_mm


def test_the_skin_is_found_to_a_millimetre():
    (outline,) = body_outline(Image(scan((oval(10.3, -20.6, 90, 90), -60)), GRID))[3.0]
    assert np.abs(np.hypot(*(outline - (10.3, -20.6)).T) - 90).max() < 1
    assert (outline.min(axis=0) + outline.max(axis=0)) / 2 == pytest.approx((10.3, -20.6), abs=0.3)


def test_lungs_and_arms_are_in_and_the_couch_is_out():
    assert_outlines(scan(*COUCH, (TRUNK | ARMS, 0), (LUNGS, -800)), TRUNK | ARMS, 3)


@pytest.mark.parametrize("turns", range(4), ids=["supine", "decubitus", "prone", "other side"])
@pytest.mark.parametrize(("thickness", "hu"), [(8, -100), (25, 120), (40, 0)])
def test_a_solid_board_under_the_patient(turns, thickness, hu):
    voxels = scan((slab(100, thickness, 230), hu), (TRUNK, 0), (LUNGS, -800))
    assert_outlines(np.rot90(voxels, turns, (1, 2)), np.rot90(TRUNK, turns), 3)


@pytest.mark.parametrize("degrees", [0, 4, -20])
@pytest.mark.parametrize(("thickness", "half_width"), [(12, 70), (30, 90), (15, 200)])
def test_a_board_that_is_narrow_or_tilted(degrees, thickness, half_width):
    back = oval(5, 0, 170, 130) & (Y < 100) & (Y > -90)
    voxels = scan((slab(100, thickness, half_width), 120), (back, 0))
    voxels = ndimage.rotate(voxels, degrees, (1, 2), reshape=False, order=1, cval=-1000)
    assert_outlines(voxels, ndimage.rotate(back, degrees, reshape=False, order=0), 5)


def remark_on(voxels):
    ct = Image(voxels, GRID)
    return body_remark(ct, body_outline(ct))


def test_what_is_shaped_like_a_board_but_uneven_stays_in_and_is_remarked_on():
    back = oval(5, 0, 170, 130) & (Y < 100)
    block = slab(100, 25, 70)
    voxels = scan((block, 250), (block & (X > 10), -100), (back, 0))
    assert_outlines(voxels, back | block, 3)
    assert remark_on(voxels) == "May include a board on 3 slices"


def test_remarks():
    voxels = scan(*COUCH, (TRUNK | ARMS, 0), (LUNGS, -800))
    assert remark_on(voxels) == ""
    assert remark_on(np.where(oval(0, 0, 250, 250), voxels, -1024)) == ""
    off_centre = np.where(oval(-30, 10, 215, 215), scan((oval(5, 0, 200, 100), 0)), -1024)
    assert remark_on(off_centre) == "Cut off by the field of view on 3 slices"
    voxels[1] = -1000
    assert remark_on(voxels) == "Missing on 1 slice"


def test_a_trunk_that_is_stuck_to_something_wide_is_kept_as_well_as_an_arm():
    trunk, arm, rail = oval(0, 0, 90, 70), oval(150, -60, 30, 30), slab(-4, 9, 245)
    found = rasterise(body_outline(Image(scan((rail, 300), (trunk | arm, 0)), GRID)), GRID)
    assert found[:, ndimage.binary_erosion(trunk | arm, iterations=2)].all()


def test_a_flat_back_behind_very_dark_lungs_is_no_board():
    chest = slab(-100, 200, 160)
    lungs = slab(-80, 165, 140) & ~slab(-80, 165, 30)
    assert_outlines(scan((chest, 0), (lungs, -950)), chest, 2)


def test_mask_headrest_and_base_plate():
    mask = oval(3, -30, 80, 100) & ~oval(3, -30, 78, 98) & (Y < -30)
    mask |= slab(-30, 125, 82) & ~slab(-30, 125, 80)
    headrest = [(slab(40, 50, 60), 0), (slab(40, 48, 58), -880)]
    clamps = oval(-90, 85, 9, 9) | oval(90, 85, 9, 9)
    voxels = scan(*COUCH, (slab(90, 10, 150) | clamps, 130), (mask, 100), *headrest, (HEAD, 30))
    assert_outlines(voxels, HEAD, 4)


def test_a_thick_foam_cradle_is_no_lung():
    assert_outlines(scan((slab(20, 110, 200), -880), (TRUNK, 0)), TRUNK, 2)


def test_an_airway_that_opens_to_the_outside_is_inside():
    airway = oval(3, -70, 18, 25) | (slab(-130, 50, 4))
    found = rasterise(body_outline(Image(scan((HEAD & ~airway, 30)), GRID)), GRID)
    assert found[:, airway & (Y > -110)].all()


def test_a_field_of_view_that_cuts_through_a_lung():
    seen = oval(-60, 0, 170, 170)
    voxels = scan((TRUNK, 0), (LUNGS, -800), (~seen, -1024))
    assert_outlines(voxels, TRUNK & seen, 7)


def test_a_body_cut_off_by_the_edge_of_the_image():
    image = Image(scan((TRUNK, 0)), GRID).crop((slice(None), slice(None), slice(120, 380)))
    (outline,) = body_outline(image)[0.0]
    assert (outline[:, 0].min(), outline[:, 0].max()) == (-130.5, 129.5)
    assert body_remark(image, body_outline(image)) == "Cut off by the field of view on 3 slices"


@pytest.mark.parametrize("size", [2, 40])
def test_air_has_no_outline(size):
    grid = Grid((0, 0), (0.5, 0.5), size, size, np.zeros(1))
    assert body_outline(Image(np.full(grid.shape, -1000, np.int16), grid)) == {}


@pytest.mark.parametrize(
    ("case", "structures", "couch_row"),
    [("head_neck", "rtstruct-trial.dcm", 372), ("thorax", "rtstruct-pinnacle.dcm", 412)],
)
def test_real_scans(request, case, structures, couch_row):
    folder = request.getfixturevalue(case)
    ct = load_image(read_folder(folder / "ct"))
    outline = body_outline(ct)
    assert "board" not in body_remark(ct, outline)
    body = rasterise(outline, ct.grid)
    assert body.any(axis=(1, 2)).all()
    assert not body[:, couch_row:].any(), "couch"
    if case == "thorax":
        assert not body[97:, 407:].any(), "the arm board on the top two slices"
    for organ in read_structure_set(folder / structures).structures:
        if any(word in organ.name.lower() for word in ("lung", "trachea", "cord", "gtv", "tumor")):
            inside = rasterise(organ.contours, ct.grid)
            assert body[inside].mean() > 0.999, organ.name
    for plane, hu in zip(body[:60:10], ct.voxels[:60:10], strict=True):
        # Lungs, airways and gas: all that tissue encloses.
        labels, _ = ndimage.label(ndimage.binary_opening(hu > -250, iterations=3))
        trunk = ndimage.binary_fill_holes(labels == np.bincount(labels[labels > 0]).argmax())
        assert plane[trunk].mean() > 0.99
        assert plane.sum() < 1.04 * trunk.sum()


def test_the_real_mask_and_headrest_are_out_and_a_narrowed_view_is_handled(head_neck):
    ct = load_image(read_folder(head_neck / "ct"))
    body = rasterise(body_outline(ct), ct.grid)
    assert not body[55:, 315:].any(), "headrest and base plate"
    assert not body[95:, :, :178].any() and not body[95:, :, 335:].any(), "mask and blanket"

    rows, columns = np.ogrid[:512, :512]
    seen = np.hypot(rows - 256, columns - 256) < 110
    narrowed = Image(np.where(seen, ct.voxels[:12], -1024), ct.grid.crop(np.s_[:12, :, :]))
    kept = rasterise(body_outline(narrowed), narrowed.grid)
    assert kept[body[:12] & seen].mean() > 0.98


@pytest.mark.parametrize(("row", "radius"), [(256, 100), (290, 100), (256, 70), (300, 130)])
def test_real_lungs_stay_inside_a_small_field_of_view(thorax, row, radius):
    ct = load_image(read_folder(thorax / "ct")).crop(np.s_[::4, :, :])
    rows, columns = np.ogrid[:512, :512]
    seen = np.hypot(rows - row, columns - 256) < radius
    narrowed = Image(np.where(seen, ct.voxels, -1024), ct.grid)
    outline = body_outline(narrowed)
    kept, whole = rasterise(outline, ct.grid), rasterise(body_outline(ct), ct.grid) & seen
    assert ((kept ^ whole).sum(axis=(1, 2)) < 0.04 * whole.sum(axis=(1, 2))).all()
    assert body_remark(narrowed, outline).startswith("Cut off by the field of view")
