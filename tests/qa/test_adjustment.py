import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiace_node.geometry.image import Grid
from aiace_node.qa.adjustment import NotMeasurable, measure
from tests.qa.shapes import cord, ellipse, ellipsoid, grid_of, rectangle, shifted

GRID = grid_of()


def measured(automatic, adjusted, grid=GRID, unchanged_mm=0.6):
    return measure(automatic, adjusted, grid, unchanged_mm, tolerance_mm=2)


@pytest.mark.parametrize("change_mm", [2, -2])
@pytest.mark.parametrize(("slice_mm", "pixel_mm"), [(1, 1), (2, 1), (3, 1), (2.5, 1.37)])
def test_a_sphere_grown_or_shrunk_by_2_mm(change_mm, slice_mm, pixel_mm):
    grid = grid_of(slice_mm, pixel_mm)
    found = measured(ellipsoid(grid, 20), ellipsoid(grid, 20 + change_mm), grid).measures
    assert [found.p10_mm, found.median_mm, found.p90_mm] == pytest.approx([change_mm] * 3, abs=0.2)
    assert found.mean_surface_distance_mm == pytest.approx(2, abs=0.2)
    small, large = sorted([20**3, (20 + change_mm) ** 3])
    assert found.dice == pytest.approx(2 * small / (small + large), abs=0.005)
    assert found.automatic_cc == pytest.approx(4 / 3 * np.pi * 8, rel=0.01)


def test_uneven_slices_are_taken_at_their_true_positions():
    z_mm = np.concatenate([np.arange(0.0, 45, 1), np.arange(45.0, 90, 3)])
    grid = Grid((0, 0), (1, 1), 100, 100, z_mm)
    found = measured(ellipsoid(grid, 20), ellipsoid(grid, 22), grid).measures
    assert found.median_mm == pytest.approx(2, abs=0.1)
    assert found.automatic_cc == pytest.approx(4 / 3 * np.pi * 8, rel=0.01)


def test_a_cord_lengthened_by_ten_slices_changes_caudally_and_nowhere_else():
    found = measured(cord(GRID, 12, 45), cord(GRID, 2, 45))
    z_mm = found.surface.vertices_mm[:, 2]
    assert not found.signed.mm[z_mm >= 36].any()
    assert (found.signed.mm[z_mm <= 33] > 1).all()
    assert found.signed.mm.max() == pytest.approx(30, abs=0.3)
    assert (found.measures.caudal_extension_mm, found.measures.cranial_extension_mm) == (30, 0)
    ellipse_mm = np.pi * (3 * 9 - np.sqrt(19 * 17))
    assert found.measures.added_path_length_mm == pytest.approx(10 * ellipse_mm, rel=0.01)


def test_a_shift_is_positive_on_one_side_and_negative_on_the_other():
    found = measured(cord(GRID, 2, 45), shifted(cord(GRID, 2, 45), 1.5))
    x_mm, _, z_mm = found.surface.vertices_mm.T
    middle = (z_mm > 20) & (z_mm < 100)
    assert found.signed.mm[middle & (x_mm > 56.3)] == pytest.approx(1.5, abs=0.2)
    assert found.signed.mm[middle & (x_mm < 46.7)] == pytest.approx(-1.5, abs=0.2)


def test_a_deleted_island_counts_though_the_adjusted_surface_cannot_show_it():
    kept = cord(GRID, 2, 20)
    found = measured(kept | {30.0: [*kept[30.0], ellipse(80, 43, 3)]}, kept)
    assert not found.unchanged
    assert abs(found.signed.mm).max() < 0.01
    assert found.measures.largest_mm == pytest.approx(28, abs=0.3)
    assert found.measures.largest_at_z_mm == 30


@pytest.mark.parametrize(("grown_mm", "unchanged"), [(0.5, True), (0.7, False), (-0.7, False)])
def test_the_threshold_holds_on_a_single_slice(grown_mm, unchanged):
    before = {z: [ellipse(50, 50, 10)] for z in (3.0, 6.0, 9.0)}
    after = before | {6.0: [ellipse(50, 50, 10 + grown_mm, points=37)]}
    assert measured(before, after).unchanged == unchanged
    assert measured(before, after, unchanged_mm=0.8).unchanged


def test_a_tip_cut_off_between_two_vertices_is_an_edit():
    square = rectangle(10, 10, 30, 30)
    with_tip = np.insert(square, 1, [[18, 10], [20, 8], [22, 10]], axis=0)
    assert not measured({3.0: [with_tip]}, {3.0: [square]}).unchanged


def test_a_slice_more_or_less_is_an_edit_however_small():
    before = cord(GRID, 2, 9)
    after = before | {30.0: [ellipse(50, 43, 0.8)]}
    assert not measured(before, after).unchanged
    assert not measured(after, before).unchanged


@settings(max_examples=20)
@given(st.integers(24, 200), st.integers(0, 23), st.booleans(), st.floats(0, 0.35))
def test_resampling_is_no_edit(points, start, reverse, jitter_mm):
    before = {z: [ellipse(50, 40, 12, 7)] for z in (3.0, 6.0)}
    again = np.roll(ellipse(50 + jitter_mm, 40, 12, 7, points), start, axis=0).round(1)
    repeated = np.repeat(again[:: -1 if reverse else 1], 2, axis=0)
    found = measured(before, {3.0: [repeated, rectangle(80, 80, 80.1, 80.1)], 6.0: [repeated]})
    assert found.unchanged
    assert found.measures.added_path_length_mm == 0


@pytest.mark.parametrize(
    ("polygon", "cause"),
    [
        (rectangle(10.1, 10.1, 10.9, 10.9), "covers no voxel"),
        (rectangle(500, 500, 520, 520), "outside the CT"),
        (rectangle(10, 10, 10.1, 10.1), "specks"),
    ],
)
def test_what_has_no_surface_says_why(polygon, cause):
    with pytest.raises(NotMeasurable, match=cause):
        measured({3.0: [polygon]}, {3.0: [polygon + 0.01]})
