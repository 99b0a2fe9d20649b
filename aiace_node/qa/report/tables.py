"""The report's figures as CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np

from aiace_node.qa.records import Measures
from aiace_node.qa.regions import REGIONS
from aiace_node.qa.report.content import Report

Rows = Iterator[Sequence[object]]

_MEASURES = [field.name for field in fields(Measures)]
_CASE = ["model_version", "protocol", "scanner", "observer", "approval", "seconds"]
_IDENTITY = ["patient_id", "patient_name", "series_uid"]
_OUTCOME = ["organ", "status", "returned_as", "missed", "rejection", "note", "clicks"]


def write_tables(report: Report, page: Path) -> list[Path]:
    """Beside `page`, and named after it."""
    paths = []
    for name, rows in (("structures", _structures), ("summary", _summary), ("map", _vertices)):
        paths.append(page.with_name(f"{page.stem}-{name}.csv"))
        # Excel takes a file for UTF-8 only if it starts with the byte-order mark.
        with paths[-1].open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(map(_cells, rows(report)))
    return paths


def _cells(row: Iterable[object]) -> list[object]:
    return [
        # A spreadsheet would run these as formulas; the apostrophe makes them text.
        f"'{cell}"
        if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        else round(cell, 4)
        if isinstance(cell, float)
        else cell
        for cell in row
    ]


def _structures(report: Report) -> Rows:
    about = _IDENTITY * report.identified + _CASE
    yield ["case", "reviewed", *about, *_OUTCOME, *_MEASURES]
    for case in report.cases:
        day = case.reviewed_at.astimezone().date()
        start = [case.number, day, *(getattr(case, key) for key in about)]
        for outcome in case.outcomes:
            measures = (getattr(outcome.measures, key, None) for key in _MEASURES)
            yield [*start, *(getattr(outcome, key) for key in _OUTCOME), *measures]


def _summary(report: Report) -> Rows:
    yield ["organ", "by", "name", "reference_case", "cases", "p10_mm", "median_mm", "p90_mm"]
    for organ in report.organs:
        if organ.spread:
            yield [organ.name, "organ", "", "", *organ.spread]
        for surface in organ.maps:
            for region, spread in surface.by_region.items():
                yield [organ.name, "region", region, surface.case_number, *spread]
        for observer, spread in organ.by_observer.items():
            yield [organ.name, "observer", observer, "", *spread]


def _vertices(report: Report) -> Rows:
    place = ["organ", "reference_case", "region", "x_mm", "y_mm", "z_mm"]
    yield [*place, "p10_mm", "median_mm", "p90_mm"]
    for organ in report.organs:
        for surface in (each for each in organ.maps if each.cases):
            columns = surface.mesh.vertices_mm, surface.p10_mm, surface.median_mm, surface.p90_mm
            numbers = np.column_stack(columns).round(2).tolist()
            for region, row in zip(surface.regions, numbers, strict=True):
                yield [organ.name, surface.case_number, REGIONS[region], *row]
