"""The report on what the store holds."""

from functools import partial

from sqlalchemy import select

from aiace_node.qa.archive import load_cases
from aiace_node.qa.atlas import load_references
from aiace_node.qa.report.content import Filters, Report, Unpaired, build_report
from aiace_node.settings import Qa
from aiace_node.store.database import Store
from aiace_node.store.qa import QaCase, QaReturn
from aiace_node.store.tables import Series


def load_unpaired(store: Store) -> list[Unpaired]:
    """Newest first."""
    query = select(QaReturn).where(QaReturn.state == "unpaired").order_by(QaReturn.id.desc())
    with store.read() as session:
        return [
            Unpaired(row.received_at, row.source, row.reason, row.patient_id)
            for row in session.scalars(query)
        ]


def load_report(store: Store, settings: Qa, filters: Filters, identified: bool = False) -> Report:
    references_of = partial(load_references, store)
    cases, unpaired = load_cases(store), load_unpaired(store)
    return build_report(cases, references_of, unpaired, settings, filters, identified)


def openable_series(store: Store) -> dict[int, str]:
    """By case number, the series that the node holds; an imported case has no images here."""
    query = select(QaCase.id, QaCase.series_uid).join(Series, Series.uid == QaCase.series_uid)
    with store.read() as session:
        return dict(session.execute(query).all())
