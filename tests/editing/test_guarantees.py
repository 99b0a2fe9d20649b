"""What holds whatever the network answers: tested with the bundled one, and with noise."""

import copy

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from scipy import ndimage

from aiace_node.editing.pins import pin
from aiace_node.editing.request import Click, Spread
from aiace_node.editing.window import reach_mm
from aiace_node.geometry.distance import signed_distance
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.geometry.region import to_polygons, to_region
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
    after = edit([before], [Click((*(before[7] + before[8]) / 2 + miss, Z))])
    rings = shapely.MultiLineString([shapely.LinearRing(polygon) for polygon in after])
    assert shapely.hausdorff_distance(shapely.LinearRing(before), rings, 0.1) <= PIXEL_MM


@settings(max_examples=20)
@given(generators)
def test_vertices_beyond_the_reach_come_back_bit_for_bit(edit, rng):
    body, hole, island = blob((0, 10), 95, rng, 500), blob((-20, 0), 8), blob((-300, 300), 6)
    click = click_near([body], rng, 3)
    after = edit([body, hole, island], [click])
    reach = reach_mm(pixels_from([body], click.point_mm) * PIXEL_MM, [body, hole, island])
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


def answering(editor, logit):
    """An editor whose network says the same of every pixel."""
    editor = copy.copy(editor)
    editor._ask = lambda view: np.full_like(view.before, logit)

    def run(polygons, clicks, spread=None):
        contours = dict.fromkeys(GRID.z_mm.tolist(), polygons)
        return editor.edit(GRID, lambda _: NOISE_HU, contours, clicks, len(clicks), spread)

    return run


@pytest.mark.parametrize("gap_mm", [0.3, 30])
@pytest.mark.parametrize("click", [Click((-36, 0, Z)), Click((-10, 0, Z), "outside")])
def test_a_click_on_one_piece_never_erases_another_on_any_slice(editor, click, gap_mm):
    pieces = [blob((-10, 0), 10), blob((9 + gap_mm, 0), 9)]
    changed = answering(editor, -20)(pieces, [click], Spread((0, 6)))
    assert list(changed) == [0, Z, 6]
    for after in changed.values():
        assert is_inside(after, (9 + gap_mm, 0)) and is_inside(after, (15 + gap_mm, 0))
        assert not is_inside(after, (-10, 0))


def test_a_spread_inside_click_takes_nothing_away(editor):
    changed = answering(editor, -20)(
        [blob((0, 0), 10)], [Click((16, 0, Z), "inside")], Spread((0, 6))
    )
    assert list(changed) == [Z] and is_inside(changed[Z], (0, 0))


def test_a_click_on_the_outline_does_not_spread(editor):
    assert list(answering(editor, 20)([blob((0, 0), 10)], [Click((10, 0, Z))], Spread((0, 6)))) == [
        Z
    ]


def test_a_new_end_of_a_structure_leaves_the_slices_that_it_has_alone(editor):
    click, contours = Click((0, 0, Z), "inside"), {0.0: [blob((0, 0), 15)]}
    assert 0 not in editor.edit(GRID, lambda _: NOISE_HU, contours, [click], spread=Spread((0, 6)))


@pytest.mark.parametrize("wall_mm", [1.5, 3, 5])
def test_a_thin_wall_outlasts_a_click_beside_it(editor, wall_mm):
    ring = [blob((0, 0), 60, points=300), blob((0, 0), 60 - wall_mm, points=300)]
    after = answering(editor, 0)(ring, [Click((68, 0, Z), "inside")])[Z]
    assert (to_region(after) & to_region(ring)).area > 0.9 * to_region(ring).area


def test_a_click_on_the_outline_returns_far_oddities_as_they_came(editor):
    bow_tie = np.array([[100.0, 0], [109, 9], [109, 0], [100, 9]])
    after = answering(editor, 3)([blob((0, 0), 20), bow_tie], [Click((20, 0, Z))])[Z]
    assert any(np.array_equal(polygon, bow_tie) for polygon in after)


def test_a_far_stroke_gives_no_string_of_specks(editor):
    stroke = [Click((60, y_mm, Z)) for y_mm in range(-20, 21, 2)]
    assert len(answering(editor, 0)([blob((0, 0), 15)], stroke)[Z]) == 1


def test_a_boundary_click_far_from_the_outline_draws_no_bridge_to_it():
    piece = blob((0, 0), 10)
    after = pin([piece], np.array([[60.0, 0]]), PIXEL_MM)
    assert pixels_from(after, (60, 0)) <= 0.5
    assert any(np.array_equal(polygon, piece) for polygon in after)
    assert not is_inside(after, (35, 0))


def test_clicks_on_the_outline_wear_away_a_lump_a_little_at_a_time(editor):
    true = blob((0, 0), 15)
    editor = copy.copy(editor)
    editor._ask = lambda view: signed_distance([true], view.window).clip(-4, 4) - view.prior
    polygons = to_polygons(to_region([true]) | to_region([blob((17, 0), 4)]))
    click, tips_mm = Click((*true[5], Z)), []
    for _ in range(9):
        tips_mm.append(np.concatenate(polygons)[:, 0].max())
        polygons = editor.edit(GRID, lambda _: NOISE_HU, {Z: polygons}, [click])[Z]
    assert np.diff(tips_mm).min() > -PIXEL_MM
    assert tips_mm[0] == pytest.approx(21) and tips_mm[-1] < 17


def test_the_clicked_slice_does_not_depend_on_the_other_slices_sent(editor):
    alone, click = {Z: [blob((0, 0), 20)]}, Click((25, 3, Z))
    whole = alone | {0.0: [blob((9, 0), 5)], 6.0: [blob((0, 0), 30)]}
    first, second = (
        editor.edit(GRID, lambda _: NOISE_HU, contours, [click], spread=spread)[Z]
        for contours, spread in ((alone, None), (whole, Spread((0, 6))))
    )
    assert [p.tobytes() for p in first] == [p.tobytes() for p in second]
