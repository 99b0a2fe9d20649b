"""What became of each structure between an automatic set and the adjusted one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aiace_node.geometry.image import Grid
from aiace_node.geometry.structure import Contours, Structure
from aiace_node.qa.adjustment import Adjustment, NotMeasurable, crop_to, measure, overlap
from aiace_node.qa.names import Match, match_names
from aiace_node.qa.records import QUANTILES, Outcome, Review
from aiace_node.settings import Qa


class Compared(NamedTuple):
    outcome: Outcome
    adjustment: Adjustment | None = None
    contours: Contours | None = None
    """The adjusted ones, where they were measured."""


def compare(
    automatic: Sequence[Structure],
    adjusted: Sequence[Structure],
    grid: Grid,
    settings: Qa,
    review: Review | None = None,
) -> Iterator[Compared]:
    """One result a structure, made as it is asked for, since a large one's surface is large."""
    review = review or Review()
    for match in _matches(automatic, adjusted, settings):
        old = None if match.automatic is None else automatic[match.automatic]
        new = [adjusted[index] for index in match.returned]
        names = [structure.name for structure in (old, *new) if structure]
        outcome = Outcome(
            organ=match.organ,
            status="not_measurable",
            returned_as=", ".join(structure.name for structure in new),
            missed=old is not None and not old.contours,
            clicks=max(review.clicks.get(name, 0) for name in names),
        )
        rejections = (review.rejections[name] for name in names if name in review.rejections)
        rejection = next(rejections, review.set_rejection or None)
        before = old.contours if old else {}
        after = new[0].contours if new else {}
        if before and rejection is not None:
            reason = rejection or "no reason given"
            yield Compared(replace(outcome, status="deleted", rejection=reason))
        elif match.ambiguous:
            yield Compared(replace(outcome, note=f"ambiguous: came back as {outcome.returned_as}"))
        elif before and after:
            yield _measured(outcome, before, after, grid, settings)
        elif before or after:
            yield Compared(replace(outcome, status="deleted" if before else "added"))
        elif old:
            yield Compared(replace(outcome, note="empty in both sets"))


def closeness(
    automatic: Sequence[Structure], adjusted: Sequence[Structure], grid: Grid, settings: Qa
) -> float:
    """The sum of the matched structures' Dice, to choose among several automatic sets."""
    total = 0.0
    for match in _matches(automatic, adjusted, settings):
        if match.automatic is not None and match.returned:
            pair = automatic[match.automatic].contours, adjusted[match.returned[0]].contours
            try:
                total += overlap(*pair, crop_to(grid, *pair))[0] if all(pair) else 0
            except NotMeasurable:
                continue
    return total


def _matches(
    automatic: Sequence[Structure], adjusted: Sequence[Structure], settings: Qa
) -> list[Match]:
    return match_names([s.name for s in automatic], [s.name for s in adjusted], settings.aliases)


def _measured(
    outcome: Outcome, before: Contours, after: Contours, grid: Grid, settings: Qa
) -> Compared:
    try:
        adjustment = measure(before, after, grid, settings.unchanged_mm, settings.tolerance_mm)
    except NotMeasurable as error:
        return Compared(replace(outcome, note=str(error)))
    same = adjustment.unchanged
    quantiles_mm = np.zeros(len(QUANTILES)) if same else adjustment.signed.percentile(QUANTILES)
    outcome = replace(
        outcome,
        status="unchanged" if same else "edited",
        measures=adjustment.measures,
        quantiles_mm=quantiles_mm.astype(np.float32),
    )
    return Compared(outcome, adjustment, after)
