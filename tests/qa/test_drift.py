import math

import numpy as np
import pytest

from aiace_node.qa.drift import control_chart


def edits_mm(seed, count, accepted=0.4):
    """As in practice: many accepted as they are, the rest skewed, and now and then a rejection."""
    random = np.random.default_rng(seed)
    values = random.lognormal(-0.7, 0.5, count) * (random.random(count) >= accepted)
    return np.where(random.random(count) < 0.02, math.inf, values)


@pytest.mark.parametrize("accepted", [0, 0.4, 0.9, 1])
def test_steady_series_of_200_cases_raise_no_alert(accepted):
    charts = [control_chart(edits_mm(seed, 200, accepted).tolist(), 10) for seed in range(100)]
    assert sum(bool(chart.alerts) for chart in charts) <= 1


@pytest.mark.parametrize("seed", range(10))
def test_a_step_raises_one_alert_soon_after_it(seed):
    values = edits_mm(seed, 200)
    values[100:] += 0.8
    (alert,) = control_chart(values.tolist(), 10).alerts
    assert alert.direction == "more"
    assert 100 < alert.at < 120
    assert alert.after_mm > alert.before_mm + 0.3


def test_a_slow_creep_is_caught():
    values = edits_mm(1, 200) + np.linspace(-1, 1, 200).clip(0)
    assert 100 < control_chart(values.tolist(), 10).alerts[0].at < 160


def test_so_are_reviewers_who_stop_correcting_and_a_run_of_rejections():
    usual = edits_mm(2, 60, accepted=0.1).tolist()
    assert [a.direction for a in control_chart(usual + [0] * 30, 10).alerts] == ["less"]
    assert [a.direction for a in control_chart(usual + [math.inf] * 15, 10).alerts] == ["more"]


def test_one_outlier_is_no_drift():
    assert not control_chart([0.0] * 50 + [80.0] + [0.0] * 50, 10).alerts
