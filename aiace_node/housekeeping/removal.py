"""Taking rows out of the database, and their files with them. Follow it with `empty_trash`."""

from sqlalchemy import ColumnElement, delete, exists
from sqlalchemy.orm import Session

from aiace_node.store.edits import Edit
from aiace_node.store.qa import QaCase
from aiace_node.store.series import results_of
from aiace_node.store.tables import Event, ReceivedObject, Series
from aiace_node.store.tokens import BrowserSession
from aiace_node.store.trash import throw_away


def remove_objects(session: Session, which: ColumnElement[bool]) -> None:
    removed = delete(ReceivedObject).where(which).returning(ReceivedObject.path)
    throw_away(session, session.scalars(removed).all())


def remove_series(session: Session, uid: str) -> None:
    """All but its QA case, if it has one, and the clicks that the case counts."""
    for result in results_of(session, uid):
        throw_away(session, [result.path, *(delivery.path for delivery in result.deliveries)])
    remove_objects(session, ReceivedObject.series_uid == uid)
    has_case = exists().where(QaCase.series_uid == uid)
    for statement in (
        delete(Edit).where(Edit.series_uid == uid, ~has_case),
        delete(Event).where(Event.series_uid == uid),
        delete(BrowserSession).where(BrowserSession.series_uid == uid),
        # Jobs, results, deliveries, arrivals and drafts go with it.
        delete(Series).where(Series.uid == uid),
    ):
        session.execute(statement.execution_options(synchronize_session=False))
