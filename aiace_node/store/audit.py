"""The audit trail: who received, viewed, edited, sent or deleted what.

Entries name a series by its UID alone, so the trail can outlive a patient's erasure.
"""

import os
import pwd
from datetime import datetime, timedelta

from sqlalchemy import Index, func, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from aiace_node.store.tables import NEVER_REUSE_IDS, Base, Series, now

SITTING = timedelta(minutes=10)
"""Within this time, doing the same again makes no new entry."""


class AuditEntry(Base):
    __tablename__ = "audit"
    __table_args__ = (Index(None, "series_uid", "at"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now, index=True)
    actor: Mapped[str]
    action: Mapped[str]
    series_uid: Mapped[str | None]
    detail: Mapped[str]
    """Never text that a person typed or an image carries: either may name the patient."""


def record(
    session: Session, actor: str, action: str, series_uid: str | None, detail: str = ""
) -> None:
    session.add(AuditEntry(actor=actor, action=action, series_uid=series_uid, detail=detail))


def record_once(
    session: Session, actor: str, action: str, series_uid: str | None, detail: str = ""
) -> None:
    """For what is done many times in one sitting, such as looking at a slice."""
    same = select(AuditEntry.id).filter_by(
        actor=actor, action=action, series_uid=series_uid, detail=detail
    )
    if session.scalar(same.where(AuditEntry.at > now() - SITTING).limit(1)) is None:
        record(session, actor, action, series_uid, detail)


def login_name() -> str:
    """Who is at the command line, seen through sudo."""
    return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name


def recorded_actions(session: Session) -> list[str]:
    return sorted(session.scalars(select(AuditEntry.action).distinct()))


def search(
    session: Session,
    *,
    series: str = "",
    patient_id: str = "",
    actor: str = "",
    action: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int | None = None,
) -> list[tuple[AuditEntry, str]]:
    """The newest `limit` entries, oldest first, each with its patient's ID while that is known.

    `series` is a UID or its end.
    """
    query = select(AuditEntry, Series.patient_id).outerjoin(
        Series, Series.uid == AuditEntry.series_uid
    )
    if series:
        query = query.where(AuditEntry.series_uid.endswith(series, autoescape=True))
    if patient_id:
        query = query.where(func.lower(Series.patient_id) == func.lower(patient_id))
    if actor:
        query = query.where(AuditEntry.actor == actor)
    if action:
        query = query.where(AuditEntry.action == action)
    if since:
        query = query.where(AuditEntry.at >= since)
    if until:
        query = query.where(AuditEntry.at < until)
    rows = session.execute(query.order_by(AuditEntry.id.desc()).limit(limit)).all()
    return [(entry, patient or "") for entry, patient in reversed(rows)]
