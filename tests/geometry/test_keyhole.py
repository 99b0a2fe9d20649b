import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aiace_node.geometry.image import Grid
from aiace_node.geometry.keyhole import join_holes, nesting_depths, split_keyholes
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.trace import trace_slice
from tests.dicom.foreign import square

GRID = Grid((-3.3, 7.1), (0.9, 1.2), 14, 18, np.zeros(1))


def test_depths():
    polygons = [square(4, 4, 2), square(0, 0, 10), square(20, 0, 3), square(2, 2, 6)]
    assert nesting_depths(polygons).tolist() == [2, 0, 0, 1]


def test_a_polygon_in_a_bay_is_no_hole():
    horseshoe = np.array([(0, 0), (9, 0), (9, 9), (7, 9), (7, 2), (2, 2), (2, 9), (0, 9)], float)
    assert len(join_holes([horseshoe, square(4, 5, 2)])) == 2


def test_a_plain_polygon_is_left_as_it_is():
    polygon = square(1, 2, 3)
    assert split_keyholes([polygon])[0] is join_holes([polygon])[0] is polygon


@given(st.integers(0, 2**32), st.floats(0.4, 0.9), st.booleans())
def test_any_mask_survives_joining_and_splitting(seed, density, reverse):
    mask = np.random.default_rng(seed).random(GRID.shape[1:]) < density
    polygons = [polygon[::-1] if reverse else polygon for polygon in trace_slice(mask, GRID)]
    joined = join_holes(polygons)
    assert np.array_equal(rasterise_slice(joined, GRID), mask)
    assert np.array_equal(np.any([rasterise_slice([p], GRID) for p in joined], axis=0), mask)
    assert sorted(sorted(p.tolist()) for p in split_keyholes(joined)) == sorted(
        sorted(p.tolist()) for p in polygons
    )
