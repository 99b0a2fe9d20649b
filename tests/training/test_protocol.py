import numpy as np
import pytest

from aiace_node.geometry.image import Image
from aiace_node.geometry.raster import rasterise
from aiace_node.geometry.trace import trace
from aiace_node.training.clicks import Clinician
from aiace_node.training.protocol import try_organ, try_slice
from tests.geometry.shapes import grid, rectangle

GRID = grid()
TRUE = rectangle(9.5, 9.5, 20, 15)
TRUTH = Image(rasterise(dict.fromkeys([0.0, 3.0, 6.0], (TRUE,)), GRID), GRID)
WRONG = {z: [rectangle(9.5, 9.5, 12, 15)] for z in (0.0, 3.0, 6.0)}


@pytest.mark.parametrize(
    ("drawn", "x_mm", "kind"),
    [
        ([rectangle(9.5, 9.5, 12, 15)], 29.5, "boundary"),
        ([rectangle(1.5, 9.5, 28, 15)], 9.5, "boundary"),
        ([TRUE, rectangle(39.5, 9.5, 5, 5)], 42, "outside"),
        ([TRUE, rectangle(14.5, 14.5, 5, 5)], 17, "inside"),
    ],
)
def test_the_click_goes_to_the_largest_error(drawn, x_mm, kind):
    mark = Clinician(GRID, [TRUE]).boundary_click(drawn)
    assert (mark.xy_mm[0], mark.kind) == (x_mm, kind)


def right_after(count):
    def edit(contours, clicks, spread):
        z_mm = clicks[-1].point_mm[2]
        right = trace(TRUTH) if len(clicks) >= count else contours
        return right if spread else {z_mm: right[z_mm]}

    return edit


@pytest.mark.parametrize(
    ("start", "needs", "clicks", "failed"),
    [
        (WRONG, 2, 2, False),
        (WRONG, 20, 20, False),
        (WRONG, 21, 20, True),
        (trace(TRUTH), 1, 0, False),
    ],
)
def test_clicks_are_counted_until_the_slice_passes(start, needs, clicks, failed):
    trial = try_slice(right_after(needs), TRUTH, start, 1)
    assert (trial.clicks, trial.failed) == (clicks, failed)


def test_scores_before_and_after_each_click():
    trial = try_slice(right_after(2), TRUTH, WRONG, 1)
    assert np.allclose(trial.dice, [0.75, 0.75, 1, 1])
    assert trial.hd95_mm == [8, 8, 0, 0]


def test_a_whole_organ_counts_the_clicks_on_all_its_slices():
    assert try_organ(right_after(1), TRUTH, WRONG, spread=True) == 1
    assert try_organ(right_after(2), TRUTH, WRONG, spread=False) > 3
