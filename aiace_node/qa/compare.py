"""What became of each structure between an automatic set and the adjusted one."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aiace_node.dicom.belonging import mismatch
from aiace_node.dicom.folder import scan_folder
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.dicom.series import build_series
from aiace_node.errors import InputError
from aiace_node.geometry.image import Grid
from aiace_node.geometry.structure import Contours
from aiace_node.qa.adjustment import (
    Adjustment,
    NotMeasurable,
    crop_to,
    is_unchanged,
    measure,
    overlap,
)
from aiace_node.qa.names import Match, match_names
from aiace_node.qa.records import QUANTILES, Outcome, Review
from aiace_node.qa.sets import Drawing, drawing_of, scan_of
from aiace_node.settings import Qa


class Compared(NamedTuple):
    outcome: Outcome
    adjustment: Adjustment | None = None
    contours: Contours | None = None
    """The adjusted ones, where they were measured."""


def compare(
    automatic: Drawing,
    adjusted: Drawing,
    grid: Grid,
    settings: Qa,
    review: Review | None = None,
) -> Iterator[Compared]:
    """One result a structure, made as it is asked for, since a large one's surface is large."""
    review = review or Review()
    for match in _matches(automatic, adjusted, settings):
        old = None if match.automatic is None else automatic.structures[match.automatic]
        if old and old.name in review.derived:
            continue
        new = [adjusted.structures[index] for index in match.returned]
        named = [(automatic, old.name)] if old else []
        named += [(adjusted, structure.name) for structure in new]
        fault = next((d.faults[name] for d, name in named if name in d.faults), "")
        outcome = Outcome(
            organ=match.organ,
            status="not_measurable",
            returned_as=", ".join(structure.name for structure in new),
            missed=old is not None and not old.contours and old.name not in automatic.faults,
            note=next((d.notes[name] for d, name in named if name in d.notes), ""),
            clicks=max(review.clicks.get(name, 0) for _, name in named),
        )
        rejections = (review.rejections[name] for _, name in named if name in review.rejections)
        rejection = next(rejections, review.set_rejection or None)
        before = old.contours if old else {}
        after = new[0].contours if new else {}
        if before and rejection is not None:
            reason = rejection or "no reason given"
            yield Compared(replace(outcome, status="deleted", rejection=reason))
        elif match.ambiguous:
            yield Compared(replace(outcome, note=f"ambiguous: came back as {outcome.returned_as}"))
        elif fault:
            yield Compared(replace(outcome, note=fault))
        elif before and after:
            yield _measured(outcome, before, after, grid, settings)
        elif before or after:
            yield Compared(replace(outcome, status="deleted" if before else "added"))
        elif old:
            yield Compared(replace(outcome, note="empty in both sets"))


def compare_files(automatic: Path, adjusted: Path, ct: Path, settings: Qa) -> list[Outcome]:
    """Refuses sets that are not both drawn on one CT series in the folder `ct`."""
    sets = {path: read_structure_set(path) for path in (automatic, adjusted)}
    found = scan_folder(ct)
    named = [uid for uid in found if any(uid in s.referenced_series_uids for s in sets.values())]
    if len(uids := named[:1] or list(found)) != 1:
        raise InputError(f"{ct} does not hold the CT series that {automatic} is drawn on")
    scan = scan_of(build_series(found[uids[0]]))
    for path, structure_set in sets.items():
        if reason := mismatch(structure_set, scan):
            raise InputError(f"{path} does not belong to the CT in {ct}. {reason}")
    old, new = (drawing_of(sets[path], scan.grid) for path in (automatic, adjusted))
    return [compared.outcome for compared in compare(old, new, scan.grid, settings)]


def closeness(automatic: Drawing, adjusted: Drawing, grid: Grid, settings: Qa) -> float:
    """The sum of the matched structures' Dice, to choose among several automatic sets."""
    total = 0.0
    for match in _matches(automatic, adjusted, settings):
        if match.automatic is not None and match.returned:
            pair = (
                automatic.structures[match.automatic].contours,
                adjusted.structures[match.returned[0]].contours,
            )
            try:
                total += overlap(*pair, crop_to(grid, *pair))[0] if all(pair) else 0
            except NotMeasurable:
                continue
    return total


def is_same(a: Drawing, b: Drawing, settings: Qa) -> bool:
    """Whether two sets hold the same structures, unchanged."""
    for match in _matches(a, b, settings):
        old = {} if match.automatic is None else a.structures[match.automatic].contours
        new = b.structures[match.returned[0]].contours if match.returned else {}
        if match.ambiguous or not is_unchanged(old, new, settings.unchanged_mm):
            return False
    return True


def _matches(automatic: Drawing, adjusted: Drawing, settings: Qa) -> list[Match]:
    old, new = ([s.name for s in drawing.structures] for drawing in (automatic, adjusted))
    return match_names(old, new, settings.aliases)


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
