"""The report's flat figures, as inline SVG. `Markup.format` escapes every name."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from aiace_node.qa.drift import LIMIT
from aiace_node.qa.findings import signed
from aiace_node.qa.population import Organ, Spread

_HISTOGRAM_MM = 10
_BIN_MM = 0.5


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, most: int) -> list[float]:
        rough = (self.high - self.low) / most
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        numbers = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [round(number * step, 6) for number in numbers]


def _tag(name: str, kind: str, content: object = "", **attributes: object) -> Markup:
    pairs = Markup().join(Markup(' {}="{}"').format(*pair) for pair in attributes.items())
    return Markup('<{0} class="{1}"{2}>{3}</{0}>').format(name, kind, pairs, content)


def _line(kind: str, x1: float, y1: float, x2: float, y2: float) -> Markup:
    return _tag("path", kind, d=f"M{x1} {y1}L{x2} {y2}")


def _box(kind: str, x1: float, y1: float, x2: float, y2: float, tip: str = "") -> Markup:
    return _tag("path", kind, tip and _tag("title", "", tip), d=f"M{x1} {y1}H{x2}V{y2}H{x1}Z")


def _text(kind: str, x: float, y: float, text: str) -> Markup:
    return _tag("text", kind, text, x=x, y=y)


def _svg(width: int, height: float, label: str, parts: Iterable[Markup]) -> Markup:
    named = {"viewBox": f"0 0 {width} {height}", "role": "img", "aria-label": label}
    return _tag("svg", "chart", Markup().join(parts), **named)


def _number(value: float) -> str:
    return f"{value:g}".replace("-", "\N{MINUS SIGN}")


def _short(name: str, most: int) -> str:
    return name if len(name) <= most else name[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def extent_mm(spreads: Iterable[Spread], meaningful_mm: float) -> tuple[float, float]:
    """An axis for these spreads that one lengthened cord cannot squash."""
    ends = [end for spread in spreads for end in (spread.p10_mm, spread.p90_mm)]
    low, high = min(*ends, -meaningful_mm, 0), max(*ends, meaningful_mm, 0)
    return max(low - 0.5, -5 * meaningful_mm), min(high + 0.5, 5 * meaningful_mm)


def ranges(
    rows: Mapping[str, Spread],
    extent: tuple[float, float],
    meaningful_mm: float,
    min_cases: int,
    width: int,
) -> Markup:
    """A bar from the 10th to the 90th percentile and a dot at the median, for each row."""
    wide = width > 600
    axis = _Axis(*extent, 150 if wide else 112, width - (230 if wide else 44))
    bottom = 4 + 22 * len(rows)
    parts = [_box("band", axis(-meaningful_mm), 2, axis(meaningful_mm), bottom)]
    for tick in axis.ticks(12 if wide else 6):
        parts.append(_line("grid" if tick else "zero", axis(tick), 2, axis(tick), bottom))
        parts.append(_text("tick middle", axis(tick), bottom + 14, _number(tick)))
    parts.append(_text("tick", axis.end + 14, bottom + 14, "mm"))
    for index, (name, (cases, low, median, high)) in enumerate(rows.items()):
        y, few = 14 + 22 * index, " few" * (cases < min_cases)
        figures = f"{signed(median)} ({signed(low)} to {signed(high)})"
        parts += [
            _text("end", axis.start - 8, y + 4, _short(name, 21 if wide else 16)),
            _box(f"bar{few}", axis(low), y - 5, axis(high), y + 5, f"{name}: {figures} mm"),
            _tag("circle", f"median{few}", cx=axis(median), cy=y, r=3.5),
            _text("tick end", width - 2, y + 4, f"n={cases}"),
        ]
        if wide:
            parts.append(_text("figure", axis.end + 20, y + 4, figures))
        for value, edge, way in ((low, axis.start, -1), (high, axis.end, 1)):
            if not axis.low <= value <= axis.high:
                parts.append(_tag("path", "cut", d=f"M{edge} {y - 6}l{6 * way} 6l{-6 * way} 6Z"))
    return _svg(width, bottom + 20, "Median and 10th to 90th percentile of the adjustment", parts)


def histogram(organ: Organ) -> Markup:
    """On a logarithmic scale: most of a surface is untouched, and the tails are what matters."""
    centres = np.arange(-_HISTOGRAM_MM, _HISTOGRAM_MM + _BIN_MM, _BIN_MM)
    bins = np.round((organ.values_mm.ravel() + _HISTOGRAM_MM) / _BIN_MM).clip(0, len(centres) - 1)
    percent = 100 * np.bincount(bins.astype(np.intp), minlength=len(centres)) / len(bins)
    x, y = _Axis(-_HISTOGRAM_MM - 0.5, _HISTOGRAM_MM + 0.5, 38, 252), _Axis(-2, 2, 112, 8)
    parts = []
    for power in range(-1, 3):
        parts.append(_line("grid", x.start, y(power), x.end, y(power)))
        parts.append(_text("tick end", x.start - 4, y(power) + 3, f"{10.0**power:g}%"))
    for centre, share in zip(centres.tolist(), percent.tolist(), strict=True):
        if share:
            kind = "out" if centre > 0 else "in" if centre < 0 else "still"
            tip = f"{signed(centre)} mm: {share:.2g}% of the surface"
            parts.append(
                _box(kind, x(centre - 0.21), y(math.log10(share)), x(centre + 0.21), 112, tip)
            )
    for tick, prefix in ((-10, "≤"), (-5, ""), (0, ""), (5, ""), (10, "≥")):
        parts.append(_text("tick middle", x(tick), 126, prefix + _number(tick)))
    parts.append(_line("zero", x.start, y.start, x.end, y.start))
    return _svg(264, 132, f"Histogram of the adjustment of {organ.name}", parts)


def control(organ: Organ) -> Markup:
    """Each case's edit above, and the two cumulative sums against their limit below."""
    chart, cases = organ.chart, organ.charted
    finite = [value for value in chart.values_mm if math.isfinite(value)]
    x = _Axis(-0.5, len(cases) - 0.5, 40, 530)
    y = _Axis(0, max(0.5, 1.2 * float(np.percentile(finite or [0], 97))), 104, 18)
    cusum = _Axis(-1.2 * LIMIT, 1.2 * LIMIT, 170, 116)
    parts = [_box("alert", x(a.since - 0.5), 14, x(a.at + 0.5), 170) for a in chart.alerts]
    for tick in y.ticks(4):
        parts.append(_line("grid", x.start, y(tick), x.end, y(tick)))
        parts.append(_text("tick end", x.start - 5, y(tick) + 3, _number(tick)))
    parts.append(_text("tick end", x.start - 5, 9, "mm"))
    seen = {cases[0].model_version}
    for index, case in enumerate(cases):
        if case.model_version not in seen:
            seen.add(case.model_version)
            at, side = x(index - 0.5), "end" if index > len(cases) * 0.7 else ""
            parts.append(_line("model", at, 2, at, 170))
            label = _short(case.model_version[::-1], 24)[::-1]  # the version comes last
            parts.append(_text(f"tick {side}", at + (-4 if side else 4), 10, label))

    def path(kind: str, axis: _Axis, values: Sequence[float]) -> Markup:
        return _tag(
            "path", kind, d="M" + "L".join(f"{x(i)} {axis(v)}" for i, v in enumerate(values))
        )

    for kind, rejected in (("dots", False), ("dots refused", True)):
        marks = [(i, v) for i, v in enumerate(chart.values_mm) if math.isinf(v) == rejected]
        dense = " dense" * (len(cases) > 150)
        parts.append(_tag("path", kind + dense, d="".join(f"M{x(i)} {y(v)}h0" for i, v in marks)))
    for limit, label in ((LIMIT, "more"), (-LIMIT, "less")):
        parts.append(_line("limit", x.start, cusum(limit), x.end, cusum(limit)))
        parts.append(_text("tick end", x.start - 5, cusum(limit) + 3, label))
    parts += [
        path("sum more", cusum, chart.more),
        path("sum less", cusum, [-value for value in chart.less]),
        _text("tick", x.start, 184, f"{cases[0].reviewed_at.astimezone():%Y-%m-%d}"),
        _text("tick end", x.end, 184, f"{cases[-1].reviewed_at.astimezone():%Y-%m-%d}"),
    ]
    return _svg(536, 190, f"Control chart of {organ.name}", parts)
