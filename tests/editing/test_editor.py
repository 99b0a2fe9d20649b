"""What the bundled editor does on pictures whose right answer is plain."""

import numpy as np
import pytest
import torch

from aiace_node.editing.request import Click, EditError, Spread
from aiace_node.editing.steps import edit_steps
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise_slice
from aiace_node.models.engine import load_network
from aiace_node.models.store import ModelStore
from tests.geometry.shapes import blob, grid

GRID = grid(320, 320, origin_mm=(-160, -160), slices=41)
Z = 60.0


def picture(*polygons):
    """Muscle in fat, the same on every slice."""
    noise = np.random.default_rng(0).normal(0, 10, (320, 320))
    hu = (np.where(rasterise_slice(polygons, GRID), 50, -90) + noise).astype(np.int16)
    return lambda _: hu


def overlap(polygons, *true):
    return dice(rasterise_slice(polygons, GRID), rasterise_slice(true, GRID))


@pytest.mark.parametrize("radius_mm", [4, 15, 90])
def test_clicks_recover_a_shifted_structure_of_any_size(editor, radius_mm):
    true = blob((10, -5), radius_mm)
    polygons, clicks = [true + np.array([0.3, 0.1]) * radius_mm], []
    for vertex in true[[0, 40, 20, 60]]:
        clicks.append(Click((*vertex, Z)))
        polygons = editor.edit(GRID, picture(true), {Z: polygons}, clicks)[Z]
    assert overlap(polygons, true) > 0.92


def test_an_outside_click_removes_an_island_and_the_earlier_click_on_it(editor):
    true, island = blob((0, 0), 14), blob((34, 6), 5)
    clicks = [Click((*island[0], Z)), Click((34, 6, Z), "outside")]
    polygons = editor.edit(GRID, picture(true), {Z: [true, island]}, clicks)[Z]
    assert len(polygons) == 1
    clicks.append(Click((0, 16, Z)))
    assert (
        np.concatenate(editor.edit(GRID, picture(true), {Z: polygons}, clicks)[Z])[:, 0].max() < 20
    )


def test_an_outside_click_does_not_move_the_contour_to_a_plainer_shape(editor):
    plain, drawn = blob((0, 0), 16), blob((22, 0), 12)
    after = editor.edit(GRID, picture(plain), {Z: [drawn]}, [Click((29, 0, Z), "outside")])[Z]
    assert not (rasterise_slice(after, GRID) & ~rasterise_slice([blob((22, 0), 13)], GRID)).any()


def test_clicks_on_an_empty_slice_start_a_contour(editor):
    true = blob((10, -5), 12)
    clicks = [Click((10, -5, Z), "inside"), Click((*true[0], Z)), Click((*true[35], Z))]
    assert overlap(editor.edit(GRID, picture(true), {}, clicks, 3)[Z], true) > 0.9


def spread_edit(editor, spread):
    true = blob((0, 0), 18)
    dented = np.minimum(true, (12, 99))
    contours = {float(z): [dented] for z in GRID.z_mm}
    changed = editor.edit(GRID, picture(true), contours, [Click((18, 0, Z))], spread=spread)
    return {z: np.concatenate(polygons)[:, 0].max() - 12 for z, polygons in changed.items()}


def test_an_edit_carries_both_ways_and_fades_out(editor):
    gained_mm = spread_edit(editor, Spread((0, 120)))
    assert min(gained_mm[Z - 3], gained_mm[Z + 3]) > 4
    assert Z - 40 < min(gained_mm) < Z - 6 and Z + 6 < max(gained_mm) < Z + 40
    assert max(gained_mm[min(gained_mm)], gained_mm[max(gained_mm)]) < 3


def test_spreading_stops_at_the_range_and_at_a_locked_slice(editor):
    assert list(spread_edit(editor, Spread((120, Z - 3), (Z + 6,)))) == [Z - 3, Z, Z + 3]


@pytest.mark.parametrize(
    ("clicks", "options", "field"),
    [
        ([(161, 0, Z)], {}, "clicks.0.point"),
        ([(0, 0, Z + 1.5)], {}, "clicks.0.point"),
        ([(0, 0, Z), (0, 0, Z + 3)], {}, "clicks.1.point"),
        ([(0, 0, Z)], {"new_clicks": 2}, "new_clicks"),
        ([(0, 0, Z)], {"spread": Spread((0, 30))}, "spread.z_range"),
        ([(0, 0, Z)], {"spread": Spread((0, 90), (61.5,))}, "spread.locked_z"),
    ],
)
def test_a_bad_request_is_refused_by_field(editor, clicks, options, field):
    with pytest.raises(EditError) as refusal:
        editor.edit(GRID, picture(), {}, [Click(point) for point in clicks], **options)
    assert refusal.value.field == field


@torch.no_grad()
def test_no_level_of_the_bundled_network_has_died_in_training():
    """Too hot a run shuts the deepest ReLUs, which the loss hardly shows."""
    model = ModelStore().get("aiace")
    true = blob((0, 0), 20)
    steps = edit_steps(
        model.manifest, GRID, picture(true), {Z: [true + 5]}, [Click((*true[40], Z))], 1, None
    )
    network = load_network(model)
    features = network.stem(next(steps).inputs[None])
    for level in network.down:
        features = level(features)
        assert (features > 0).float().mean() > 0.02 and features.max() < 1000
