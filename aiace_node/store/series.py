"""Locking a series in order to change it, and the summary of it that people see."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.errors import InputError
from aiace_node.store.tables import Job, Result, Series, State, now

EXPIRED = "Its images were deleted after their retention time."


class UnknownSeriesError(InputError):
    def __init__(self, uid: str) -> None:
        super().__init__(f"the node holds no CT series {uid}")


class StateError(InputError):
    """What was asked cannot be done to a series in its present state."""


def get_series(session: Session, uid: str) -> Series:
    series = session.get(Series, uid)
    if series is None:
        raise UnknownSeriesError(uid)
    return series


@contextmanager
def changing(session: Session, uid: str) -> Iterator[Series]:
    """The series, locked until `session` ends. Its summary is renewed after the block.

    Read its jobs, results and deliveries inside the block: rows read earlier may be stale.
    """
    session.flush()
    series = session.get(Series, uid, with_for_update=True, populate_existing=True)
    if series is None:
        raise UnknownSeriesError(uid)
    yield series
    series.state, series.reason = _summary(session, series)
    series.updated_at = now()


def jobs_of(session: Session, series_uid: str) -> list[Job]:
    """Oldest first."""
    return list(session.scalars(select(Job).where(Job.series_uid == series_uid).order_by(Job.id)))


def results_of(session: Session, series_uid: str) -> list[Result]:
    """Oldest first, with their deliveries; superseded and cancelled ones too."""
    query = select(Result).where(Result.series_uid == series_uid).order_by(Result.id)
    return list(session.scalars(query))


def current_job(session: Session, series: Series) -> Job | None:
    """The newest job on the images as they now are."""
    jobs = [job for job in jobs_of(session, series.uid) if job.revision == series.revision]
    return jobs[-1] if jobs else None


def live_results(session: Session, series: Series) -> list[Result]:
    """Oldest first."""
    return [result for result in results_of(session, series.uid) if result.is_live]


def _summary(session: Session, series: Series) -> tuple[State, str]:
    if series.stage == "receiving" or series.stage == "discarded":
        return series.stage, ""
    if series.stage == "held":
        return "held", series.hold_reason
    job = current_job(session, series)
    if job and job.state in ("queued", "running"):
        return ("queued" if job.state == "queued" else "segmenting"), ""
    results = live_results(session, series)
    if not results:
        return ("failed", job.error) if job else ("unmatched", series.hold_reason)
    deliveries = [delivery for result in results for delivery in result.deliveries]
    if failed := [d for d in deliveries if d.state == "failed"]:
        return "failed", " ".join(f"{d.destination}: {d.error}" for d in failed)
    if pending := [d for d in deliveries if d.state == "pending"]:
        return "sending", " ".join(f"{d.destination}: {d.error}" for d in pending if d.error)
    for result in results:
        if result.state == "held" or result.state == "kept":
            return result.state, result.hold_reason
    return "done", EXPIRED if series.expired_images else ""
