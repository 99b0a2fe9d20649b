import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from aiace_node.geometry.surface import Mesh
from aiace_node.qa.regions import REGIONS, regions_of
from aiace_node.qa.registration import register
from aiace_node.qa.shapes import Sample, light_mesh, sample_of
from tests.qa.shapes import cord, ellipse, ellipsoid, grid_of

GRID = grid_of(slice_mm=2)
# Bent, and thicker at one end, so that every point has one right partner.
HORN = light_mesh(
    {
        float(z): [ellipse(40 + (z - 40) ** 2 / 70, 50, 4 + z / 12, 6 + z / 6)]
        for z in GRID.z_mm[5:36]
    },
    GRID,
)


def test_points_find_their_places_on_a_turned_stretched_and_bent_copy():
    moved = HORN.vertices_mm * (1.2, 0.85, 1.1)
    moved[:, 1] += 4 * np.sin(moved[:, 2] / 18)
    case = Mesh(Rotation.from_euler("xz", [10, -15], degrees=True).apply(moved) + 200, HORN.faces)
    # Carry each of the reference's own coordinates across, as if it were an adjustment.
    carried = [register(HORN, sample_of(case, axis)) for axis in HORN.vertices_mm.T]
    error_mm = np.column_stack([each.adjustment_mm for each in carried]) - HORN.vertices_mm
    assert np.median(np.linalg.norm(error_mm, axis=1)) < 2.5
    assert np.linalg.norm(error_mm, axis=1).max() < 7
    assert not carried[0].is_bad


def test_the_end_of_a_long_cord_goes_to_the_end_of_a_short_one():
    short, long = (light_mesh(cord(GRID, first, 70), GRID) for first in (38, 2))
    z_mm = long.vertices_mm[:, 2]
    found = register(short, sample_of(long, (z_mm - z_mm.min()) / np.ptp(z_mm)))
    own_mm = short.vertices_mm[:, 2]
    assert found.adjustment_mm == pytest.approx((own_mm - own_mm.min()) / np.ptp(own_mm), abs=0.07)


@pytest.mark.parametrize(
    "other",
    [
        {z: [ellipse(50, 50, 22), ellipse(50, 50, 12)] for z in GRID.z_mm[10:30].tolist()},
        {z: [ellipse(25, 30, 8), ellipse(60, 65, 8)] for z in GRID.z_mm[10:30].tolist()},
        ellipsoid(GRID, 4),
    ],
    ids=["a ring", "two pieces", "a speck"],
)
def test_another_shape_is_flagged(other):
    ball = light_mesh(ellipsoid(GRID, (20, 16, 22)), GRID)
    assert register(ball, sample_of(light_mesh(other, GRID))).is_bad


def test_a_wide_flat_structure_gets_a_light_mesh_too():
    slab = light_mesh({30.0: [ellipse(250, 250, 220)]}, grid_of(side_mm=500))
    assert 1000 < len(slab.vertices_mm) < 5000


def test_a_sample_survives_storing():
    sample = sample_of(HORN, HORN.vertices_mm[:, 0])
    stored = Sample.from_bytes(sample.to_bytes())
    for name in ("points_mm", "normals", "adjustment_mm"):
        assert getattr(stored, name) == pytest.approx(getattr(sample, name), abs=0.02)


@pytest.mark.parametrize(
    ("organ", "on_the_left", "on_the_right"),
    [
        ("Parotid_L", "lateral", "medial"),
        ("Parotid_R", "medial", "lateral"),
        ("Brainstem", "lateral", "lateral"),
    ],
)
def test_sub_regions_follow_the_patient(organ, on_the_left, on_the_right):
    mesh = light_mesh(ellipsoid(GRID, (12, 16, 25)), GRID)
    regions = regions_of(mesh, organ)
    ends = [*mesh.vertices_mm.argmax(axis=0), *mesh.vertices_mm.argmin(axis=0)]
    expected = [on_the_left, "posterior", "cranial", on_the_right, "anterior", "caudal"]
    assert [REGIONS[regions[vertex]] for vertex in ends] == expected
