"""What a report is about: the chosen cases, and all that is worked out from them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import NamedTuple

from aiace_node.qa.findings import Finding, findings_of
from aiace_node.qa.population import Organ, Reference, summarise
from aiace_node.qa.records import Case
from aiace_node.settings import Qa

CHOICES = ("model_version", "protocol", "observer", "approval")


@dataclass(frozen=True)
class Filters:
    """Dates are local and inclusive. Texts must match whole, ignoring case; empty matches all."""

    since: date | None = None
    until: date | None = None
    model_version: str = ""
    protocol: str = ""
    observer: str = ""
    approval: str = ""

    def covers(self, time: datetime) -> bool:
        return (self.since or date.min) <= time.astimezone().date() <= (self.until or date.max)

    def matches(self, key: str, actual: str) -> bool:
        # A model is recorded as "name version"; either part alone will do.
        parts = actual.casefold().rsplit(" ", 1) if key == "model_version" else []
        return getattr(self, key).casefold() in ("", actual.casefold(), *parts)

    def admits(self, case: Case) -> bool:
        chosen = (self.matches(key, getattr(case, key)) for key in CHOICES)
        return self.covers(case.reviewed_at) and all(chosen)


class Unpaired(NamedTuple):
    received_at: datetime
    source: str
    reason: str
    patient_id: str


@dataclass(frozen=True, eq=False)
class Report:
    cases: list[Case]
    organs: list[Organ]
    findings: list[Finding]
    unpaired: list[Unpaired]
    filters: Filters
    choices: dict[str, list[str]]
    """For each filter, the values that occur in any case."""
    settings: Qa
    identified: bool

    @property
    def counts(self) -> Counter[str]:
        return sum((organ.counts for organ in self.organs), Counter())


def build_report(
    cases: Sequence[Case],
    references_of: Callable[[str], Iterable[Reference]],
    unpaired: Sequence[Unpaired],
    settings: Qa,
    filters: Filters,
    identified: bool = False,
) -> Report:
    chosen = [case if identified else _anonymous(case) for case in cases if filters.admits(case)]
    chosen.sort(key=lambda case: (case.reviewed_at, case.number))
    organs = summarise(chosen, references_of, settings)
    return Report(
        cases=chosen,
        organs=organs,
        findings=findings_of(organs, settings),
        unpaired=[
            item if identified else item._replace(patient_id="")
            for item in unpaired
            if filters.covers(item.received_at)
        ],
        filters=filters,
        choices={key: sorted({getattr(case, key) for case in cases}) for key in CHOICES},
        settings=settings,
        identified=identified,
    )


def _anonymous(case: Case) -> Case:
    """Without the patient's identifiers, even where staff typed them into a name or a reason."""
    words = [w for w in (case.patient_id, *re.split(r"[\^=\s]+", case.patient_name)) if len(w) > 2]
    pattern = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, words))})(?![^\W_])", re.I)

    def scrub(text: str) -> str:
        return pattern.sub("[patient]", text) if words and text else text

    outcomes = [
        replace(
            outcome,
            organ=scrub(outcome.organ) if outcome.status == "added" else outcome.organ,
            returned_as=scrub(outcome.returned_as),
            rejection=scrub(outcome.rejection),
        )
        if outcome.rejection or (outcome.status == "added" and not outcome.missed)
        else outcome
        for outcome in case.outcomes
    ]
    return replace(case, series_uid="", patient_id="", patient_name="", outcomes=outcomes)
