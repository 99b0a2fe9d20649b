"""Medians and ranges over the cases: per organ, per observer, per vertex and per sub-region."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiace_node.geometry.surface import Indices, Mesh
from aiace_node.qa.drift import Chart, control_chart, edit_size_mm
from aiace_node.qa.records import Case, Measures, Outcome
from aiace_node.qa.regions import REGIONS, regions_of
from aiace_node.qa.shapes import evenly
from aiace_node.settings import Qa

Values = NDArray[np.float32]

_WORST = 3


class Row(NamedTuple):
    case: Case
    outcome: Outcome


class Measured(NamedTuple):
    case: Case
    returned_as: str
    measures: Measures


class Spread(NamedTuple):
    """Of the adjustment over surface and cases together; each case weighs the same."""

    cases: int
    p10_mm: float
    median_mm: float
    p90_mm: float


@dataclass(frozen=True, eq=False)
class Reference:
    """A reference shape with the cases that were registered to it."""

    case_number: int
    chosen_by: str
    """Empty where it is the case of median volume."""
    mesh: Mesh
    maps_mm: Mapping[int, Values]
    """The adjustment at each vertex, by case number."""
    flagged: Sequence[int]
    """The cases that registered badly."""


@dataclass(frozen=True, eq=False)
class SurfaceMap:
    case_number: int
    chosen_by: str
    mesh: Mesh
    cases: int
    flagged: list[int]
    p10_mm: Values
    median_mm: Values
    p90_mm: Values
    regions: Indices
    by_region: dict[str, Spread]


@dataclass(frozen=True, eq=False)
class Organ:
    name: str
    rows: list[Row]
    counts: Counter[str]
    """By status, with `rejected` (in the editor) apart from `deleted`; and `missed`."""
    measured: list[Measured]
    small_edits: int
    worst: list[Measured]
    values_mm: Values
    spread: Spread | None
    by_observer: dict[str, Spread]
    maps: list[SurfaceMap]
    charted: list[Case]
    chart: Chart

    @property
    def reviewed(self) -> int:
        """How often the model drew it and somebody passed judgement."""
        return self.counts["unchanged"] + self.counts["edited"] + self.refused

    @property
    def refused(self) -> int:
        return self.counts["deleted"] + self.counts["rejected"]

    @property
    def mapped(self) -> int:
        """The cases on its fullest map."""
        return max((surface.cases for surface in self.maps), default=0)

    def median_of(self, measure: str) -> float | None:
        values = [getattr(each.measures, measure) for each in self.measured]
        return float(np.median(values)) if values else None


def summarise(
    cases: Sequence[Case], references_of: Callable[[str], Iterable[Reference]], settings: Qa
) -> list[Organ]:
    """`cases` are in order of review. Maps are fetched an organ at a time, to bound memory."""
    rows: dict[str, list[Row]] = defaultdict(list)
    for case in cases:
        for outcome in case.outcomes:
            rows[outcome.organ.casefold()].append(Row(case, outcome))
    return [_organ(rows[key], references_of, settings) for key in sorted(rows)]


def _organ(
    rows: list[Row], references_of: Callable[[str], Iterable[Reference]], settings: Qa
) -> Organ:
    name = Counter(outcome.organ for _, outcome in rows).most_common(1)[0][0]
    counts: Counter[str] = Counter("rejected" if o.rejection else o.status for _, o in rows)
    counts["missed"] = sum(outcome.missed for _, outcome in rows)
    # What the model missed is its own count, whether or not staff then drew it.
    counts["added"] -= sum(o.missed and o.status == "added" for _, o in rows)
    counts["not_measurable"] -= sum(o.missed and o.status == "not_measurable" for _, o in rows)
    measured = [Measured(case, o.returned_as, o.measures) for case, o in rows if o.measures]
    edited = [
        Measured(case, o.returned_as, o.measures)
        for case, o in rows
        if o.measures and o.status == "edited"
    ]
    meaningful = [m for m in edited if m.measures.largest_mm >= settings.meaningful_mm]
    meaningful.sort(key=lambda m: (m.measures.hd95_mm, m.measures.largest_mm), reverse=True)

    quantiles: dict[str, list[Values]] = defaultdict(list)
    for case, outcome in rows:
        if outcome.quantiles_mm is not None:
            quantiles[case.observer].append(outcome.quantiles_mm)
    values_mm = np.array([q for each in quantiles.values() for q in each], dtype=np.float32)
    numbers = {each.case.number for each in measured}
    maps = [_surface_map(each, name, numbers) for each in (references_of(name) if numbers else ())]
    sizes = [(case, size) for case, o in rows if (size := edit_size_mm(o)) is not None]
    return Organ(
        name=name,
        rows=rows,
        counts=counts,
        measured=measured,
        small_edits=len(edited) - len(meaningful),
        worst=meaningful[:_WORST],
        values_mm=values_mm,
        spread=_spread(values_mm) if measured else None,
        by_observer={
            observer: _spread(np.array(each)) for observer, each in sorted(quantiles.items())
        },
        maps=[each for each in maps if each.cases or each.flagged],
        charted=[case for case, _ in sizes],
        chart=control_chart([size for _, size in sizes], settings.min_cases),
    )


def _surface_map(reference: Reference, organ: str, numbers: set[int]) -> SurfaceMap:
    mesh = reference.mesh
    chosen = [values for number, values in reference.maps_mm.items() if number in numbers]
    values_mm = np.array(chosen or [np.zeros(len(mesh.vertices_mm), np.float32)])
    p10_mm, median_mm, p90_mm = _percentiles(np.ascontiguousarray(values_mm.T))
    regions = regions_of(mesh, organ)
    by_region = {
        region: _spread(values_mm[:, evenly(mesh.area_mm2 * (regions == index), 200)])
        for index, region in enumerate(REGIONS)
        if chosen and (regions == index).any()
    }
    return SurfaceMap(
        case_number=reference.case_number,
        chosen_by=reference.chosen_by,
        mesh=mesh,
        cases=len(chosen),
        flagged=[number for number in reference.flagged if number in numbers],
        p10_mm=p10_mm,
        median_mm=median_mm,
        p90_mm=p90_mm,
        regions=regions,
        by_region=by_region,
    )


def _spread(values_mm: Values) -> Spread:
    """Of a row of values for each case."""
    return Spread(len(values_mm), *_percentiles(values_mm.ravel()).tolist())


def _percentiles(values_mm: Values) -> Values:
    # Sorting first is several times quicker than the selection that `percentile` makes itself.
    return np.asarray(np.percentile(np.sort(values_mm), [10, 50, 90], axis=-1), dtype=np.float32)
