"""Saying once a day what waits for a person, and that the disk is filling up."""

import shutil
from datetime import datetime, timedelta

from sqlalchemy import func, select

from aiace_node.housekeeping.retention import HAS_UNFINISHED_EDITS
from aiace_node.settings import Housekeeping
from aiace_node.store.database import Store
from aiace_node.store.drafts import Draft
from aiace_node.store.events import record_event
from aiace_node.store.tables import Event, Series

DAY = timedelta(days=1)


def remind(store: Store, settings: Housekeeping, at: datetime) -> None:
    with store.read() as session:
        by_state = select(Series.state, func.count()).where(
            Series.state.in_(("held", "kept", "failed")), Series.updated_at < at - DAY
        )
        counts: dict[str, int] = dict(session.execute(by_state.group_by(Series.state)).all())
        # Edits may rest for a while; they are a matter only once they keep images past their time.
        overdue = select(Draft.series_uid).where(
            Draft.state == "open", Draft.updated_at < at - timedelta(days=settings.images_days)
        )
        edited = select(func.count()).where(Series.uid.in_(overdue), HAS_UNFINISHED_EDITS)
        counts["with unfinished edits"] = session.scalar(edited) or 0
    if waiting := ", ".join(f"{count} {state}" for state, count in counts.items() if count):
        _once_a_day(store, at, "reminder", f"Series that have waited for over a day: {waiting}.")


def warn_of_low_disk(store: Store, settings: Housekeeping, at: datetime) -> None:
    free_gb = shutil.disk_usage(store.data_dir).free / 1e9
    if free_gb < 2 * settings.reserve_gb:
        message = (
            f"{free_gb:.1f} GB are free; below {settings.reserve_gb:g} GB, images are refused."
        )
        _once_a_day(store, at, "low_disk", message)


def _once_a_day(store: Store, at: datetime, kind: str, message: str) -> None:
    with store.read() as session:
        if session.scalar(select(Event.id).where(Event.kind == kind, Event.at > at - DAY).limit(1)):
            return
    with store.write() as session:
        record_event(session, kind, None, message)
