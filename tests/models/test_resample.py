import numpy as np
import pytest
import torch
from hypothesis import given

from aiace_node.models.resample import resample
from tests.geometry.shapes import generators


def ramp(z, y, x):
    return 3 * z[:, None, None] - 2 * y[:, None] + 0.5 * x


@pytest.mark.parametrize("cubic", [False, True])
@given(rng=generators)
def test_a_ramp_stays_where_it_is(cubic, rng):
    old = [rng.uniform(-50, 50) + rng.uniform(1, 3) * np.arange(n) for n in (12, 15, 90)]
    new = [np.arange(axis[2], axis[-3], rng.uniform(0.5, 1)) for axis in old]
    result = resample(torch.from_numpy(ramp(*old)), old, new, cubic=cubic)
    assert np.allclose(result, ramp(*new), atol=1e-3)


def test_uneven_slices_are_used_at_their_true_positions():
    z_mm = np.array([0.0, 3, 6, 9, 15, 21])
    wanted_mm = np.array([10.0, 12, 14, 16])
    assert np.allclose(resample(torch.from_numpy(z_mm), [z_mm], [wanted_mm]), wanted_mm)


def test_fine_stripes_average_out_when_shrunk():
    stripes = torch.arange(200) % 2 * 100
    shrunk = resample(stripes, [np.arange(200.0)], [np.arange(8.0, 190, 4)])
    assert np.allclose(shrunk, 50)
