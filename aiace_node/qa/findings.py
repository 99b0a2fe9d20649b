"""What the numbers say, in plain words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse.csgraph import connected_components

from aiace_node.geometry.image import Mask
from aiace_node.qa.drift import describe
from aiace_node.qa.population import Organ, SurfaceMap
from aiace_node.qa.regions import REGIONS
from aiace_node.qa.shapes import neighbours
from aiace_node.settings import Qa

Kind = Literal["drift", "systematic", "variable", "rejected", "missed", "small"]

_ORDER: list[Kind] = ["drift", "systematic", "rejected", "missed", "variable", "small"]
_SMALLEST_PATCH = 0.02
"""Of the surface. Smaller patches come and go with the choice of cases."""
_ALL_OVER = 0.6
_NAMED_SHARE = 0.25
"""A patch is said to lie in each sub-region that holds this much of it."""
_NOTABLE_RATE = 0.1


@dataclass(frozen=True)
class Finding:
    kind: Kind
    organ: str
    where: tuple[str, ...]
    text: str
    cases: int
    weight: float = 0
    """Orders findings of one kind."""


def findings_of(organs: Sequence[Organ], settings: Qa) -> list[Finding]:
    """The most pressing first. Nothing is concluded from fewer than `min_cases`."""
    found: list[Finding] = []
    for organ in organs:
        found += _drift(organ)
        found += _rates(organ, settings)
        ends = {finding.where: finding for finding in _ends(organ, settings)}
        found += ends.values()
        for surface in organ.maps:
            if surface.cases >= settings.min_cases:
                patches = _patches(organ, surface, settings.meaningful_mm)
                # A moved end is said once, in the simpler way.
                found += (patch for patch in patches if patch.where not in ends)
    return sorted(found, key=lambda finding: (_ORDER.index(finding.kind), -finding.weight))


def _drift(organ: Organ) -> Iterator[Finding]:
    for alert in organ.chart.alerts:
        first, last = organ.charted[alert.since], organ.charted[alert.at]
        text = f"From {first.reviewed_at.astimezone():%Y-%m-%d}, {describe(alert)}."
        if last.model_version not in {c.model_version for c in organ.charted[: alert.since // 2]}:
            text += f" The model had changed to {last.model_version}."
        yield Finding("drift", organ.name, (), text, alert.at + 1, last.reviewed_at.timestamp())


def _rates(organ: Organ, settings: Qa) -> Iterator[Finding]:
    missed, edited = organ.counts["missed"], organ.counts["edited"]
    offered = organ.reviewed + missed
    if offered >= settings.min_cases and (rate := missed / offered) >= _NOTABLE_RATE:
        text = f"The model drew nothing in {missed} cases ({rate:.0%})."
        yield Finding("missed", organ.name, (), text, offered, rate)
    if organ.reviewed < settings.min_cases:
        return
    if (rate := organ.refused / organ.reviewed) >= _NOTABLE_RATE:
        text = f"Deleted or rejected in {organ.refused} cases ({rate:.0%})."
        yield Finding("rejected", organ.name, (), text, organ.reviewed, rate)
    if (rate := organ.small_edits / organ.reviewed) >= 2 * _NOTABLE_RATE:
        text = (
            f"{organ.small_edits} of the {edited} edits moved nothing by "
            f"{settings.meaningful_mm:g} mm or more. These might have been accepted as they were."
        )
        yield Finding("small", organ.name, (), text, organ.reviewed, rate)


def _ends(organ: Organ, settings: Qa) -> Iterator[Finding]:
    """A map understates a shortened cord: the new end is never far from the old wall."""
    cases = len(organ.measured)
    for end in ("cranial", "caudal") if cases >= settings.min_cases else ():
        mm = organ.median_of(f"{end}_extension_mm") or 0
        if abs(mm) >= 3 * settings.meaningful_mm:
            text = f"{'Lengthened' if mm > 0 else 'Shortened'} by a median of {abs(mm):.0f} mm."
            yield Finding("systematic", organ.name, (end,), text, cases, abs(mm))


def _patches(organ: Organ, surface: SurfaceMap, meaningful_mm: float) -> Iterator[Finding]:
    range_mm = surface.p90_mm - surface.p10_mm
    wide = range_mm >= 2 * meaningful_mm
    # A hair under, so that an edit of exactly the threshold counts.
    enough_mm = 0.95 * meaningful_mm
    kinds = {
        "Enlarged": surface.median_mm >= enough_mm,
        "Reduced": surface.median_mm <= -enough_mm,
        "Variable": wide & (np.abs(surface.median_mm) < enough_mm),
    }
    shape = f" (shape of case {surface.case_number})" if len(organ.maps) > 1 else ""
    explained: set[str] = set()
    for verb, vertices in kinds.items():
        for where, patch in _by_place(surface, vertices).items():
            share = float(np.average(patch, weights=surface.mesh.area_mm2))
            low, median, high = (
                float(np.median(mm[patch]))
                for mm in (surface.p10_mm, surface.median_mm, surface.p90_mm)
            )
            span, extent = f"{signed(low)} to {signed(high)} mm", f"{share:.0%} of the surface"
            if verb != "Variable":
                explained.update(where)
                manner = "by varying amounts" if high - low >= 2 * meaningful_mm else "consistently"
                text = (
                    f"{verb} {manner}: median {signed(median)} mm, 10th to 90th percentile {span}, "
                    f"on {extent}{shape}."
                )
                yield Finding("systematic", organ.name, where, text, surface.cases, abs(median))
            elif not explained.issuperset(where):
                text = (
                    f"Differs from case to case: {span} (10th to 90th percentile) round a median "
                    f"of {signed(median)} mm, on {extent}{shape}."
                )
                yield Finding("variable", organ.name, where, text, surface.cases, high - low)


def _by_place(surface: SurfaceMap, vertices: Mask) -> dict[tuple[str, ...], Mask]:
    """The sizeable connected patches among `vertices`, merged where they have the same place."""
    places: dict[tuple[str, ...], Mask] = defaultdict(lambda: np.zeros_like(vertices))
    if not vertices.any():
        return places
    share = surface.mesh.area_mm2 / surface.mesh.area_mm2.sum()
    labels = np.full(len(vertices), -1)
    labels[vertices] = connected_components(neighbours(surface.mesh)[vertices][:, vertices])[1]
    sizes = np.bincount(labels[vertices], share[vertices])
    for label in np.flatnonzero(sizes >= _SMALLEST_PATCH):
        patch = labels == label
        held = np.bincount(surface.regions[patch], share[patch], len(REGIONS)) / sizes[label]
        named = np.flatnonzero(held >= min(_NAMED_SHARE, held.max()))
        where = ("all over",) if sizes[label] >= _ALL_OVER else tuple(REGIONS[i] for i in named)
        places[where] |= patch
    return places


def signed(mm: float) -> str:
    """To one decimal, with a true minus sign, and no sign on zero."""
    return f"{mm:+.1f}".replace("-", "\N{MINUS SIGN}") if round(mm, 1) else "0.0"
