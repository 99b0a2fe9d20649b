from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from skimage.measure import points_in_poly

from aiace_node.geometry.raster import rasterise, rasterise_slice
from tests.geometry.shapes import generators, grid, rectangle

OUTER, HOLE, ISLAND = (
    rectangle(9.5, 4.5, 10, 10),
    rectangle(11.5, 6.5, 4, 4),
    rectangle(12.5, 7.5, 2, 2),
)


def test_columns_follow_x_and_rows_follow_y():
    mask = rasterise_slice([rectangle(19.6, 19.2, 0.8, 1.6)], grid(spacing_mm=(1, 2)))
    assert np.argwhere(mask).tolist() == [[10, 20]]


@pytest.mark.parametrize("winding", [1, -1])
def test_nested_polygons_are_holes_in_any_order(winding):
    for polygons in permutations([OUTER, HOLE[::winding]]):
        assert rasterise_slice(polygons, grid()).sum() == 84
    for polygons in permutations([OUTER, HOLE[::winding], ISLAND]):
        assert rasterise_slice(polygons, grid()).sum() == 88


def test_a_keyhole_is_a_hole():
    keyhole = np.vstack([OUTER, OUTER[:1], HOLE[:1], HOLE[::-1]])
    assert rasterise_slice([keyhole], grid()).sum() == 84


def test_a_speck_adds_nothing():
    polygons = [rectangle(4.5, 4.5, 20, 20), rectangle(30.2, 10.2, 0.1, 0.1)]
    assert rasterise_slice(polygons, grid()).sum() == 400


def test_what_leaves_the_image_is_clipped():
    mask = rasterise_slice([rectangle(-20.5, 36.5, 23, 50)], grid())
    assert mask[37:, :3].all()
    assert mask.sum() == 9


def test_planes_go_to_their_own_slice_or_nowhere():
    mask = rasterise({2.995: [OUTER], 4.0: [OUTER], 9.0: [OUTER]}, grid())
    assert mask.sum(axis=(1, 2)).tolist() == [0, 100, 0]


@given(generators)
def test_any_polygon_agrees_with_a_point_in_polygon_test(rng):
    plane = grid(17, 23, (0.7, 1.3), (-4.2, 11.1))
    polygon = rng.uniform((-10, 5), (18, 40), (rng.integers(3, 12), 2))
    centres = [(-4.2 + 0.7 * c, 11.1 + 1.3 * r) for r in range(17) for c in range(23)]
    expected = points_in_poly(centres, polygon).reshape(17, 23)
    assert np.array_equal(rasterise_slice([polygon], plane), expected)
