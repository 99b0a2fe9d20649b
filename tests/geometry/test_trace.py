import numpy as np
from hypothesis import given

from aiace_node.geometry.distance import signed_distance
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.trace import trace_slice
from tests.geometry.shapes import blob, generators, grid


def test_an_outline_runs_along_the_pixels_edges():
    mask = np.zeros((40, 50), bool)
    mask[10:14, 20:24] = True
    (outline,) = trace_slice(mask, grid())
    assert outline.min(axis=0).tolist() == [19.5, 9.5]
    assert outline.max(axis=0).tolist() == [23.5, 13.5]


def test_one_pixel_in_a_corner_is_a_closed_outline_round_its_centre():
    mask = np.zeros((40, 50), bool)
    mask[39, 0] = True
    (outline,) = trace_slice(mask, grid(spacing_mm=(1, 2)))
    assert sorted(outline.tolist()) == [[-0.5, 78], [0, 77], [0, 79], [0.5, 78]]


def _circle_depth():
    y, x = np.mgrid[:40, :50]
    return 9.3 - np.hypot(x - 30.4, y - 15.7)


def test_a_field_is_traced_below_pixel_size():
    (outline,) = trace_slice(_circle_depth(), grid())
    assert np.abs(np.hypot(*(outline - (30.4, 15.7)).T) - 9.3).max() < 0.02


def test_signed_distance_is_close_to_a_circles():
    expected = _circle_depth()
    error = np.abs(signed_distance([blob((30.4, 15.7), 9.3)], grid()) - expected)
    assert error[np.abs(expected) < 0.5].max() < 0.2
    assert error.max() < 1


@given(generators)
def test_any_mask_comes_back_from_its_outlines(rng):
    plane = grid(9, 13, (0.9765625, 1.2), (-249.51171875, 3))
    mask = rng.random((9, 13)) < rng.random()
    assert np.array_equal(rasterise_slice(trace_slice(mask, plane), plane), mask)
