"""The RayStation script's second mode, which takes POIs as clicks."""

import ast
import sys

import numpy as np
import pytest
from shapely import LinearRing, Point

from tests.plugins.raystation import SCRIPT
from tests.plugins.scenario import Roi, box

RING = [box(36, 12, 56, 34, -12.5), box(42, 18, 48, 26, -12.5)]
GLAND = [box(36, 12, 56, 34, -15.5), *RING]


def test_the_script_needs_only_python_3_6():
    tree = ast.parse(SCRIPT.read_text(), feature_version=(3, 6))
    assert not any(isinstance(node, ast.ImportFrom) for node in ast.walk(tree))
    imported = {
        a.name for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names
    }
    assert {name.split(".")[0] for name in imported} - sys.stdlib_module_names == {"connect"}


@pytest.mark.parametrize("position", ["HFS", "FFS"])
def test_the_outline_follows_a_moved_poi(raystation, scenario):
    scenario.rois = [Roi("Parotid_L", GLAND), Roi("Other", GLAND)]
    # A little off the slice, as when placed in a sagittal view.
    clicks = [(12.0, 122.0, -14.9), (25.0, 136.5, -15.5)]
    places = iter(clicks)

    def move(model):
        if point := next(places, None):
            model.place_poi("AIACE parotid_l", point)
            model.place_poi("Isocentre", (0, 110, -15.5))

    message, written = raystation.run(scenario, prepare=move, on_pause=move)
    assert message.startswith("Finished")
    assert list(written) == ["Parotid_L"]
    loops = raystation.loops_mm("Parotid_L")
    edited = [LinearRing(np.array(loop)[:, :2]) for loop in loops if loop[0][2] < -15]
    for click in clicks:
        assert min(ring.distance(Point(click[:2])) for ring in edited) <= 0.5
    np.testing.assert_allclose(loops[len(edited) :], RING)
    assert [poi.OfPoi.Name for poi in raystation.model.PointsOfInterest] == ["Isocentre"]


def test_pois_mark_inside_and_outside(raystation, scenario):
    def place(model):
        model.place_poi("AIACE+ Empty", (26.0, 129.0, 2.5))
        model.place_poi("AIACE- Parotid_L", (18.0, 114.0, -15.5))
        model.place_poi("AIACE Parotid_L", None)

    scenario.rois = [Roi("Parotid_L", GLAND), Roi("Empty", [])]
    _, written = raystation.run(scenario, prepare=place)
    assert written["Empty"][2.5][29, 46]
    assert not written["Parotid_L"][-15.5][14, 38]


@pytest.mark.parametrize(
    ("name", "point_mm", "words"),
    [
        ("AIACE Parotid_R", (12, 122, -15.5), 'There is no ROI "Parotid_R"'),
        ("AIACE Approved", (12, 122, -15.5), "Approved cannot be edited, because it is approved"),
        ("AIACE Parotid_L", (12, 122, -40), "beyond the ends of the CT"),
        ("AIACE Parotid_L", (300, 122, -15.5), "The node refused"),
    ],
)
def test_a_poi_that_cannot_be_used(raystation, scenario, name, point_mm, words):
    scenario.rois = [Roi("Parotid_L", GLAND), Roi("Approved", GLAND, approved=True)]
    message, written = raystation.run(scenario, prepare=lambda m: m.place_poi(name, point_mm))
    assert words in message
    assert not written
