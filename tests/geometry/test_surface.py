import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiace_node.geometry.outline import outline_of
from aiace_node.geometry.raster import rasterise
from aiace_node.geometry.surface import distance_mm, is_outside, surface_of
from tests.qa.shapes import ellipse, ellipsoid, grid_of, rectangle

CENTRE = np.array([50.3, 47.1, 45.7])


def surface(contours, grid):
    return surface_of(rasterise(contours, grid), outline_of(contours, 1.0), grid)


def test_distances_in_a_slice_are_to_the_edges_of_that_slice_only():
    outline = outline_of({0.0: [rectangle(0, 0, 10, 4)], 3.0: [rectangle(20, 0, 30, 4)]}, 1.0)
    points = np.array([[3.3, 1.0], [13.0, 8.0], [19.0, 2.5], [19.0, 2.5], [3.0, 0.0]])
    found = outline.distance_mm(points, np.array([0.0, 0.0, 0.0, 3.0, 6.0]))
    assert found == pytest.approx([1, 5, 9, 1, np.inf])
    assert outline.length_mm.sum() == pytest.approx(56)


def test_a_sphere_has_its_radius_and_area_and_faces_outwards():
    grid = grid_of(slice_mm=2)
    sphere = surface(ellipsoid(grid, 20), grid)
    outwards = sphere.vertices_mm - CENTRE
    assert np.percentile(abs(np.linalg.norm(outwards, axis=1) - 20), 90) < 0.15
    assert sphere.area_mm2.sum() == pytest.approx(4 * np.pi * 400, rel=0.02)
    assert ((sphere.normals * outwards).sum(axis=1) > 0).all()


def test_it_closes_half_a_slice_beyond_the_outlines_even_at_the_end_of_the_scan():
    grid = grid_of(slice_mm=3)
    box = surface({z: [rectangle(10.2, 20.3, 30.4, 25.6)] for z in (0.0, 3.0, 6.0)}, grid)
    assert box.vertices_mm.min(axis=0) == pytest.approx([10.2, 20.3, -1.5], abs=0.01)
    assert box.vertices_mm.max(axis=0) == pytest.approx([30.4, 25.6, 7.5], abs=0.01)
    on_top = box.vertices_mm[:, 2] == 7.5
    assert on_top.sum() == 20 * 5


def test_the_wall_of_a_hole_faces_into_the_hole():
    grid = grid_of()
    tube = surface({z: [ellipse(50, 50, 20), ellipse(50, 50, 8)] for z in (3.0, 6.0, 9.0)}, grid)
    outwards = tube.vertices_mm[:, :2] - 50
    wall = (np.hypot(*outwards.T) < 8.1) & (tube.vertices_mm[:, 2] == 6)
    assert wall.sum() > 40
    assert ((tube.normals[wall, :2] * outwards[wall]).sum(axis=1) < 0).all()


@settings(max_examples=6)
@given(st.tuples(*[st.floats(5, 14)] * 3), st.tuples(*[st.floats(-6, 6)] * 3))
def test_distances_match_a_search_of_every_triangle(radii, shift):
    grid = grid_of(slice_mm=3)
    first = surface(ellipsoid(grid, (12, 7, 10)), grid)
    points = surface(ellipsoid(grid, radii, CENTRE + shift), grid).vertices_mm[::37]
    steps = [(i, j, 12 - i - j) for i in range(13) for j in range(13 - i)]
    dense = (np.array(steps) / 12 @ first.vertices_mm[first.faces]).reshape(-1, 3)
    expected = np.array([np.sqrt(((dense - point) ** 2).sum(axis=1).min()) for point in points])
    error = distance_mm(points, first) - expected
    assert abs(error).max() < 0.3
    assert np.median(abs(error)) < 0.05


def test_the_side_is_known_well_below_a_voxel():
    grid = grid_of(slice_mm=3)
    middle, inner, outer = (
        surface({z: [ellipse(50, 50, radius)] for z in (3.0, 6.0, 9.0)}, grid)
        for radius in (10.3, 10.2, 10.4)
    )
    wall = middle.vertices_mm[:, 2] == 6
    assert is_outside(middle, inner)[wall].all()
    assert not is_outside(middle, outer)[wall].any()
