"""The control chart: a two-sided CUSUM of each case's rank among the cases before it.

Edit sizes are skewed, and often exactly zero, so limits from a mean and a deviation would raise
false alarms. Sequential ranks are independent and uniform whatever the distribution, so one limit
serves every organ and no baseline has to be estimated.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import Literal, NamedTuple

from aiace_node.qa.records import Outcome

LIMIT = 11.5
_ALLOWANCE = 0.4

Direction = Literal["more", "less"]


class Alert(NamedTuple):
    direction: Direction
    since: int
    """The first case of the run that led to the alert."""
    at: int
    before_mm: float
    after_mm: float
    """Medians; infinite where most structures were rejected."""


@dataclass(frozen=True)
class Chart:
    values_mm: Sequence[float]
    more: list[float]
    less: list[float]
    alerts: list[Alert]


def edit_size_mm(outcome: Outcome) -> float | None:
    """What is charted. A rejection outranks any edit; None is left off the chart."""
    if outcome.status == "edited" and outcome.measures:
        return outcome.measures.mean_surface_distance_mm
    return {"unchanged": 0.0, "deleted": math.inf}.get(outcome.status)


def control_chart(values_mm: Sequence[float], min_cases: int) -> Chart:
    """After an alert the chart starts afresh, so that it watches the new level."""
    sums: dict[Direction, list[float]] = {"more": [], "less": []}
    since: dict[Direction, int] = {"more": 0, "less": 0}
    alerts: list[Alert] = []
    start = 0
    earlier: list[float] = []
    for index, value in enumerate(values_mm):
        watching = len(earlier) >= min_cases
        rank = bisect.bisect_left(earlier, value) + bisect.bisect_right(earlier, value)
        score = math.sqrt(3) * (rank - len(earlier)) / (len(earlier) + 1)
        bisect.insort(earlier, value)
        for direction, series in sums.items():
            last = series[-1] if watching else 0
            if last == 0:
                since[direction] = index
            step = (score if direction == "more" else -score) - _ALLOWANCE
            series.append(max(0, last + step) if watching else 0)
        for direction, series in sums.items():
            if series[-1] > LIMIT:
                first = since[direction]
                before, after = values_mm[start:first], values_mm[first : index + 1]
                alerts.append(
                    Alert(direction, first, index, median_high(before), median_high(after))
                )
                start, earlier = index + 1, []
    return Chart(values_mm, sums["more"], sums["less"], alerts)


def describe(alert: Alert) -> str:
    before, after = (
        "mostly rejected" if math.isinf(mm) else f"{mm:.2f} mm"
        for mm in (alert.before_mm, alert.after_mm)
    )
    return (
        f"corrected {alert.direction} than before over {alert.at - alert.since + 1} cases: "
        f"the typical mean surface distance went from {before} to {after}"
    )
