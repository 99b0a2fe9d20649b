import numpy as np
import pytest
import shapely

from aiace_node.geometry.image import Grid
from aiace_node.geometry.margin import Margin, add_margin
from aiace_node.geometry.region import to_region

GRID = Grid((-60.0, -50.0), (1.0, 1.0), 110, 130, np.arange(-60.0, 61, 3))


def uniform(mm):
    return Margin(*[mm] * 6)


def circle(radius, x=0.0, y=0.0):
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return np.c_[x + radius * np.cos(angles), y + radius * np.sin(angles)]


def sphere(radius, centre, grid=GRID):
    x, y, z = centre
    squares = {float(at): radius**2 - (at - z) ** 2 for at in grid.z_mm}
    return {at: [circle(np.sqrt(square), x, y)] for at, square in squares.items() if square > 0}


def box(x, y, z):
    corners = np.array([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])], float)
    return {float(at): [corners] for at in GRID.z_mm if z[0] <= at <= z[1]}


def volume(contours, grid=GRID):
    thickness = dict(zip(grid.z_mm, grid.thickness_mm, strict=True))
    return sum(to_region(plane).area * thickness[z] for z, plane in contours.items())


def extent(contours):
    vertices = np.concatenate([polygon for plane in contours.values() for polygon in plane])
    (x0, y0), (x1, y1) = vertices.min(axis=0), vertices.max(axis=0)
    return x0, x1, y0, y1, min(contours), max(contours)


@pytest.mark.parametrize("centre", [(0, 0, 0), (3.3, -7.6, 0.8), (0.5, 0.5, 1.5)])
@pytest.mark.parametrize(("radius", "mm"), [(10, 5), (20, 5), (30, 5), (20, 2), (20, 10), (25, -5)])
def test_a_margin_round_a_sphere_has_the_right_volume(radius, mm, centre):
    result = add_margin(sphere(radius, centre), uniform(mm), GRID)
    assert volume(result) == pytest.approx(4 / 3 * np.pi * (radius + mm) ** 3, rel=0.02)


def test_uneven_slices_and_coarse_pixels_change_nothing():
    z_mm = np.concatenate([np.arange(-40.0, 0, 1), np.arange(0.0, 41, 3)])
    grid = Grid((-60, -60), (4.0, 2.5), 50, 30, z_mm)
    result = add_margin(sphere(20, (1, 2, 1), grid), uniform(5), grid)
    assert volume(result, grid) == pytest.approx(4 / 3 * np.pi * 25**3, rel=0.02)


@pytest.mark.parametrize(
    ("margin", "expected"),
    [
        (Margin(left=2.5), (-10, 22.5, -5, 15, -9, 12)),
        (Margin(anterior=7, inferior=3), (-10, 20, -12, 15, -12, 12)),
        (Margin(8, 2, 3.5, 0, 9, 1), (-12, 28, -5, 18.5, -9, 21)),
        (Margin(-8, -2, -3.5, 0, -9, -1), (-8, 12, -5, 11.5, -9, 3)),
    ],
)
def test_each_side_of_the_patient_moves_by_its_own_margin(margin, expected):
    result = add_margin(box((-10, 20), (-5, 15), (-9, 12)), margin, GRID)
    assert extent(result) == pytest.approx(expected, abs=0.15)


def test_corners_are_quarter_ellipses():
    result = add_margin(box((0, 20), (0, 10), (0, 0)), Margin(12, 2, 6, 4), GRID)
    corners = np.pi / 4 * (12 + 2) * (6 + 4)
    assert to_region(result[0]).area == pytest.approx(200 + 140 + 200 + corners, rel=0.02)


def test_a_hole_shrinks_and_a_thin_wall_goes():
    ring = {float(z): [circle(20), circle(12)] for z in GRID.z_mm}
    grown = to_region(add_margin(ring, uniform(3), GRID)[0])
    assert grown.area == pytest.approx(np.pi * (23**2 - 9**2), rel=0.02)
    assert add_margin(ring, uniform(-4.5), GRID) == {}


def test_a_part_that_ends_gets_its_whole_margin_while_another_goes_on():
    parts = {float(z): [circle(6, -30), *[circle(6, 30)] * bool(z <= 0)] for z in GRID.z_mm}
    result = add_margin(parts, uniform(5), GRID)
    right = {z: to_region(result[z]) & shapely.box(0, -99, 99, 99) for z in (3, 6, 9)}
    radii = [np.sqrt(region.area / np.pi) for region in right.values()]
    assert radii == pytest.approx([6 + np.sqrt(25 - 1.5**2), 6 + np.sqrt(25 - 4.5**2), 0], abs=0.15)


def test_the_edges_of_the_scan_clip_a_margin_and_do_not_shrink_a_structure():
    column = box((50, 67), (-48, -20), (-60, 60))
    grown, shrunk = (extent(add_margin(column, uniform(mm), GRID)) for mm in (5, -5))
    assert grown == pytest.approx((45, 69.5, -50.5, -15, -60, 60), abs=0.15)
    assert shrunk == pytest.approx((55, 62, -43, -25, -60, 60), abs=0.15)
    assert add_margin({}, uniform(5), GRID) == {}
