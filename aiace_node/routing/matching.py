"""Finding the rule for a series, and saying why the others do not apply."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom.multival import MultiValue

from aiace_node.routing.patterns import CALLED_AE, CALLING_AE, fits
from aiace_node.routing.rules import Rule


@dataclass(frozen=True)
class Routing:
    rule: Rule | None
    reasons: dict[str, str]
    """For each other rule, by name, why it was not chosen. They quote the series' attributes, so
    they belong on a screen and not in a log."""


def route(rules: Sequence[Rule], image: Path, calling_ae: str = "", called_ae: str = "") -> Routing:
    """The first rule that matches `image`, which stands for its series: an axial slice of it.

    A series from a watched folder has no AE titles.
    """
    dataset = pydicom.dcmread(image, stop_before_pixels=True, force=True)
    titles = {CALLING_AE: calling_ae, CALLED_AE: called_ae}
    chosen: Rule | None = None
    reasons: dict[str, str] = {}
    for rule in rules:
        if reason := _objection(rule, dataset, titles):
            reasons[rule.name] = reason
        elif chosen:
            reasons[rule.name] = f"it matches too, but {chosen.name} comes first"
        else:
            chosen = rule
    return Routing(chosen, reasons)


def _objection(rule: Rule, dataset: pydicom.Dataset, titles: dict[str, str]) -> str | None:
    def texts(keyword: str) -> list[str]:
        found = [titles[keyword]] if keyword in titles else _texts(dataset, keyword)
        return [text.strip() for text in found if text.strip()]

    for keyword, patterns in rule.match.items():
        if not (values := texts(keyword)):
            return f"the series has no {keyword}"
        if not any(fits(pattern, value) for pattern in patterns for value in values):
            return f'{keyword} "{values[0]}" fits none of {", ".join(patterns)}'
    for keyword, patterns in rule.exclude.items():
        for value in texts(keyword):
            for pattern in patterns:
                if fits(pattern, value):
                    return f'{keyword} "{value}" is excluded by {pattern}'
    return None


def _texts(dataset: pydicom.Dataset, path: str) -> list[str]:
    """An attribute as DICOM writes it and, if it has several values, each of them."""
    keyword, _, inner = path.partition(".")
    value = dataset.get(keyword)
    if value is None:
        return []
    if inner:
        return [text for item in value for text in _texts(item, inner)]
    if isinstance(value, MultiValue | list):
        parts = [str(part) for part in value]
        return ["\\".join(parts), *parts]
    return [str(value)]
