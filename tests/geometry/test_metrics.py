import numpy as np
import pytest

from aiace_node.geometry import metrics


def test_dice_and_hd95_of_masks():
    small, long, empty = np.zeros((3, 20, 30), bool)
    small[2:8, 2:8] = long[2:8, 2:11] = True
    assert metrics.dice(small, long) == pytest.approx(2 * 36 / (36 + 54))
    assert metrics.mask_hd95_mm(small, long, (1, 2)) == 6
    assert metrics.mask_hd95_mm(small, empty, (1, 2)) == np.inf
    assert (metrics.dice(empty, empty), metrics.mask_hd95_mm(empty, empty, (1, 2))) == (1, 0)


def test_surface_metrics_weigh_by_area_not_by_vertex():
    there = metrics.Distances(np.array([0.0, 9, 9, 9]), np.array([97.0, 1, 1, 1]))
    back = metrics.Distances(np.array([1.0, 3]), np.array([90.0, 10]))
    assert metrics.hd95_mm(there, back) == 3
    assert metrics.mean_surface_distance_mm(there, back) == pytest.approx((27 + 90 + 30) / 200)
    assert metrics.surface_dice(there, back, 1) == pytest.approx((97 + 90) / 200)
