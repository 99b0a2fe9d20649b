"""What the worklist and `aiace-node jobs` show."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.errors import InputError
from aiace_node.store.events import recent_events
from aiace_node.store.series import UnknownSeriesError, get_series, jobs_of, results_of
from aiace_node.store.tables import Event, Job, ReceivedObject, Result, Series

MIN_UID_END = 6
"""Fewer digits could pick out some other patient by chance."""


@dataclass(frozen=True)
class History:
    """All that is known of one series, each list oldest first."""

    series: Series
    jobs: list[Job]
    results: list[Result]
    events: list[Event]
    left_out: list[ReceivedObject]


def list_series(
    session: Session,
    *,
    states: Collection[str] = (),
    search: str = "",
    limit: int = 100,
    offset: int = 0,
) -> list[Series]:
    """Newest first. Each word of `search` must be in the patient's name or ID, protocol,
    description or UID."""
    query = select(Series).order_by(Series.received_at.desc()).limit(limit).offset(offset)
    if states:
        query = query.where(Series.state.in_(states))
    for word in search.casefold().split():
        query = query.where(Series.search_text.contains(word, autoescape=True))
    return list(session.scalars(query))


def find_series_uid(session: Session, name: str) -> str:
    """The series whose UID is `name`, or else the only one whose UID ends that way."""
    if session.get(Series, name):
        return name
    query = select(Series.uid).where(Series.uid.endswith(name, autoescape=True)).limit(2)
    found = session.scalars(query).all() if len(name) >= MIN_UID_END else []
    if len(found) > 1:
        raise InputError(f"more than one series UID ends in {name}; give more of it")
    if not found:
        raise UnknownSeriesError(name)
    return found[0]


def results_by_series(session: Session, series_uids: Collection[str]) -> dict[str, list[Result]]:
    """The results and deliveries of a page of series, oldest first, in two queries."""
    found: dict[str, list[Result]] = {uid: [] for uid in series_uids}
    query = select(Result).where(Result.series_uid.in_(series_uids)).order_by(Result.id)
    for result in session.scalars(query):
        found[result.series_uid].append(result)
    return found


def history(session: Session, series_uid: str) -> History:
    return History(
        series=get_series(session, series_uid),
        jobs=jobs_of(session, series_uid),
        results=results_of(session, series_uid),
        events=recent_events(session, series_uid)[::-1],
        left_out=left_out(session, series_uid)[::-1],
    )


def left_out(
    session: Session, series_uid: str | None = None, limit: int = 100
) -> list[ReceivedObject]:
    """Objects that were accepted but are of no use to us, newest first."""
    if series_uid is None:
        query = select(ReceivedObject).where(ReceivedObject.kind == "left_out")
    else:
        query = select(ReceivedObject).where(
            ReceivedObject.series_uid == series_uid, ReceivedObject.note != ""
        )
    return list(session.scalars(query.order_by(ReceivedObject.received_at.desc()).limit(limit)))
