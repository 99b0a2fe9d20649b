"""The corrections that somebody stands behind, as cases to train on."""

from collections import Counter

from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.dicom.series import CtSeries
from aiace_node.errors import InputError
from aiace_node.qa.archive import load_cases
from aiace_node.qa.records import Review
from aiace_node.routing.rules import Rule
from aiace_node.store.ct import load_ct
from aiace_node.store.database import Store
from aiace_node.store.qa import QaCase
from aiace_node.store.tables import Job
from aiace_node.training.dicom_records import series_record
from aiace_node.training.records import Record


def corrected_records(store: Store) -> tuple[list[Record], list[str]]:
    """Cases approved in the planning system or accepted in the editor; and what was left out.

    Structures get the model's names, whatever the rule or the planning system called them.
    """
    records: list[Record] = []
    left_out: Counter[str] = Counter()
    for case in load_cases(store):
        with store.read() as session:
            row = session.get_one(QaCase, case.number)
            model_names = _model_names(session, case.series_uid)
        review = Review(**row.review)
        accepted = review.in_editor and not review.set_rejection and case.approval != "REJECTED"
        if not (accepted or case.approval == "APPROVED"):
            left_out["neither approved nor accepted"] += 1
        elif (series := _kept_ct(store, case.series_uid)) is None:
            left_out["the node no longer holds the CT; see keep_reviewed_cts"] += 1
        else:
            names = {
                outcome.returned_as: name
                for outcome in case.outcomes
                if outcome.status in ("unchanged", "edited", "added")
                and (name := model_names.get(outcome.organ.casefold(), outcome.organ))
            }
            path = store.path(row.adjusted_path)
            records.append(series_record(series, path, f"case {case.number}", names))
    return records, [f"Left out {count} of the cases: {why}." for why, count in left_out.items()]


def _model_names(session: Session, series_uid: str) -> dict[str, str | None]:
    """By the name that was sent. None: derived from other structures, so nothing to learn."""
    latest = select(Job.rule).where(Job.series_uid == series_uid).order_by(Job.id.desc())
    rule = session.scalar(latest)
    entries = Rule.model_validate(rule).structures if rule else {}
    return {n.casefold(): None if e.is_derived else e.source or n for n, e in entries.items()}


def _kept_ct(store: Store, series_uid: str) -> CtSeries | None:
    try:
        series, _ = load_ct(store, series_uid)
    except InputError:
        return None
    return series if all(path.exists() for path, _ in series.slices) else None
