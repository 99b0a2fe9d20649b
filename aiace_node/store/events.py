"""The one record of holds, failures, superseded results, and who did what about them."""

import logging

from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.store import audit
from aiace_node.store.tables import Event

log = logging.getLogger(__name__)


def record_event(
    session: Session, kind: str, series_uid: str | None, message: str, actor: str | None = None
) -> None:
    session.add(Event(kind=kind, series_uid=series_uid, message=message, actor=actor))
    if actor:
        audit.record(session, actor, kind, series_uid)
    # What a person did is no trouble. The message stays out of the log, as it may name a patient.
    level = logging.INFO if actor or kind == "settings" else logging.WARNING
    log.log(level, "%s: %s", kind, f"series {series_uid}" if series_uid else "see `jobs events`")


def recent_events(session: Session, series_uid: str | None = None, limit: int = 100) -> list[Event]:
    """Newest first."""
    query = select(Event).order_by(Event.id.desc()).limit(limit)
    if series_uid is not None:
        query = query.where(Event.series_uid == series_uid)
    return list(session.scalars(query))
