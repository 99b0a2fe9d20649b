"""What holds whatever the network answers: tested with the bundled one, and with noise."""

import copy

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from scipy import ndimage

from aiace_node.editing.pins import pin
from aiace_node.editing.request import Click
from aiace_node.editing.window import reach_mm
from aiace_node.geometry.raster import rasterise_slice
from tests.geometry.shapes import blob, generators, grid

PIXEL_MM = 0.8
GRID = grid(400, 400, (PIXEL_MM, PIXEL_MM), (-160.3, -140.7))
NOISE_HU = np.random.default_rng(0).normal(30, 20, (400, 400)).astype(np.int16)
Z = 3.0


@pytest.fixture(scope="module", params=["bundled", "noise"])
def edit(request, editor):
    if request.param == "noise":
        editor = copy.copy(editor)

        def noise(view):
            white = np.random.default_rng(int(abs(view.before.sum()))).normal(
                size=view.before.shape
            )
            return (ndimage.gaussian_filter(white, 3) * 60).astype(np.float32)

        editor._ask = noise

    def run(polygons, clicks, new_clicks=1):
        contours = {Z: polygons, 6.0: [blob((0, 0), 9)]}
        changed = editor.edit(GRID, lambda _: NOISE_HU, contours, clicks, new_clicks)
        assert list(changed) == [Z]
        return changed[Z]

    return run


def pixels_from(polygons, point):
    rings = [shapely.LinearRing(polygon) for polygon in polygons]
    return min(ring.distance(shapely.Point(point[:2])) for ring in rings) / PIXEL_MM


def is_inside(polygons, point):
    return sum(shapely.Polygon(p).contains(shapely.Point(point[:2])) for p in polygons) % 2 == 1


def click_near(polygons, rng, sigma_mm, kind="boundary"):
    vertex = rng.choice(np.concatenate(polygons))
    return Click((*rng.normal(vertex, sigma_mm).clip(-120, 120), Z), kind)


def apart(first, second):
    return np.hypot(*np.subtract(first.point_mm, second.point_mm)[:2]) / PIXEL_MM


@settings(max_examples=30)
@given(generators)
def test_the_outline_passes_through_every_boundary_click(edit, rng):
    polygons = [blob((0, 10), rng.choice([3, 12, 60]), rng)]
    clicks = []
    for _ in range(7):
        clicks.append(click_near(polygons, rng, rng.choice([1, 4, 12])))
        polygons = edit(polygons, clicks)
        assert all(shapely.LinearRing(polygon).is_simple for polygon in polygons)
        for index, click in enumerate(clicks):
            if all(apart(click, newer) > 2 for newer in clicks[index + 1 :]):
                assert pixels_from(polygons, click.point_mm) <= 0.5


@settings(max_examples=30)
@given(generators)
def test_the_newest_click_of_any_kind_comes_true(edit, rng):
    polygons, clicks = [blob((0, 10), 15, rng)] * int(rng.random() < 0.7), []
    for kind in rng.choice(["boundary", "inside", "outside"], 6):
        clicks.append(click_near(polygons or [blob((0, 0), 5)], rng, 5, kind))
        polygons = edit(polygons, clicks)
        if kind == "boundary":
            assert pixels_from(polygons, clicks[-1].point_mm) <= 0.5
        else:
            assert is_inside(polygons, clicks[-1].point_mm) == (kind == "inside")


@pytest.mark.parametrize("step_pixels", [1.5, 2.5, -2.5])
def test_a_click_close_to_an_earlier_one_has_its_effect(edit, step_pixels):
    first, second = Click((24, 0, Z)), Click((24 + step_pixels * PIXEL_MM, 0, Z))
    polygons = edit(edit([blob((0, 0), 20)], [first]), [first, second])
    assert pixels_from(polygons, second.point_mm) <= 0.5
    if abs(step_pixels) > 2:
        assert pixels_from(polygons, first.point_mm) <= 0.5


@settings(max_examples=20)
@given(generators)
def test_a_click_on_the_outline_moves_nothing_by_more_than_a_pixel(edit, rng):
    before = blob((0, 10), 20, rng)
    miss = rng.uniform(-0.34, 0.34, 2) * PIXEL_MM
    (after,) = edit([before], [Click((*(before[7] + before[8]) / 2 + miss, Z))])
    assert shapely.LinearRing(before).hausdorff_distance(shapely.LinearRing(after)) <= PIXEL_MM


@settings(max_examples=20)
@given(generators)
def test_vertices_beyond_the_reach_come_back_bit_for_bit(edit, rng):
    body, hole, island = blob((0, 10), 95, rng, 500), blob((-20, 0), 8), blob((-300, 300), 6)
    click = click_near([body], rng, 3)
    after = edit([body, hole, island], [click])
    reach = reach_mm(pixels_from([body], click.point_mm) * PIXEL_MM)
    vertices = np.concatenate([body, hole, island])
    beyond = vertices[np.abs(vertices - click.point_mm[:2]).max(axis=1) > reach]
    assert len(beyond) > 200
    assert set(map(tuple, beyond)) <= set(map(tuple, np.concatenate(after)))
    assert any(np.array_equal(polygon, island) for polygon in after)


@pytest.mark.parametrize("gap_mm", [5, 25, 39.5, 60])
def test_a_pin_far_from_the_outline_moves_nothing_beyond_the_reach(gap_mm):
    body, point = blob((0, 0), 95, points=500), np.array([95.0 - gap_mm, 0])
    after = pin([body], point[None], PIXEL_MM, np.array([point - 40, point + 40]))
    beyond = body[np.abs(body - point).max(axis=1) > 40]
    assert set(map(tuple, beyond)) <= set(map(tuple, np.concatenate(after)))
    assert pixels_from(after, point) <= 0.5


def test_a_keyhole_ring_keeps_its_hole(edit):
    outer, inner = blob((0, 0), 90), blob((0, 0), 20)[::-1]
    keyhole = np.vstack([outer, outer[:1], inner[-1:], inner])
    after = edit([keyhole], [Click((0, 93, Z))])
    assert not is_inside(after, (0, 0))
    assert rasterise_slice(after, GRID)[tuple(GRID.to_pixels((-50, 5)).astype(int)[::-1])]


def test_a_stroke_is_followed_along_its_whole_length(edit):
    stroke = [Click((*point, Z)) for point in blob((0, 0), 26, points=160)[:45]]
    after = edit([blob((0, 0), 20)], stroke, len(stroke))
    # The points are 1.3 pixels apart, so every other one is replaced by the next.
    assert max(pixels_from(after, click.point_mm) for click in stroke[::-2]) <= 0.5


def test_a_replaced_click_does_not_return_when_its_replacement_is_replaced(edit):
    clicks = [Click((x_mm, 0, Z)) for x_mm in (22, 23.4, 24.8)]
    polygons, forgotten = (edit([blob((0, 0), 23.4)], sent) for sent in (clicks, clicks[-1:]))
    assert [p.tobytes() for p in polygons] == [p.tobytes() for p in forgotten]


def test_the_same_request_gives_the_same_answer(edit):
    request = [blob((0, 0), 20)], [Click((25, 3, Z)), Click((-4, 14, Z))], 2
    first = edit(*request)
    edit([blob((30, 0), 5)], [Click((40, 0, Z))])
    assert [p.tobytes() for p in edit(*request)] == [p.tobytes() for p in first]


@pytest.mark.parametrize(
    "polygon",
    [
        [[1, 1]],
        [[1, 1], [5, 5]],
        [[2, 2]] * 4,
        [[0, 0], [4, 0], [9, 0]],
        [[0, 0], [9, 9], [9, 0], [0, 9]],
    ],
)
def test_a_polygon_without_a_proper_inside_can_still_be_edited(edit, polygon):
    for point in (12, 3, Z), (polygon[0][0] + 0.3, polygon[0][1], Z):
        assert pixels_from(edit([np.array(polygon, float)], [Click(point)]), point) <= 0.5
