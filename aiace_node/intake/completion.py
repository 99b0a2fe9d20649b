"""Judging a quiet series: hold it, leave it unmatched, or give it a job."""

import logging
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import NoReturn

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from aiace_node.dicom.series import Problem, Slice, check_series
from aiace_node.intake.mending import unmended_fault
from aiace_node.intake.transfer import Transfer
from aiace_node.routing.matching import Routing, route
from aiace_node.routing.rules import Rule
from aiace_node.store.ct import slices_of
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.patience import patiently
from aiace_node.store.results import start_deliveries
from aiace_node.store.series import EXPIRED, changing, current_job
from aiace_node.store.tables import Arrival, Job, Series, now
from aiace_node.store.tasks import enqueue

log = logging.getLogger(__name__)

RETRY_SECONDS = 5


def judge_forever(node: Node, transfer_ended: threading.Event) -> NoReturn:
    """Sleeps until the next quiet time ends. Set `transfer_ended` when there may be a new one."""
    patiently(lambda: restart_quiet_times(node))
    while True:
        transfer_ended.clear()
        try:
            wait_s = judge_quiet_series(node)
        except Exception:
            log.exception("cannot judge quiet series; trying again in %d s", RETRY_SECONDS)
            wait_s = RETRY_SECONDS
        transfer_ended.wait(wait_s)


def restart_quiet_times(node: Node) -> None:
    """Time in which the node did not listen says nothing of whether a sender had more."""
    with node.store.write() as session:
        for series in session.scalars(select(Series).where(Series.quiet_at.is_not(None))):
            _restart_quiet_time(node, series)


def _restart_quiet_time(node: Node, series: Series) -> None:
    series.quiet_at = now() + timedelta(seconds=node.settings.quiet_seconds(series.source))


def judge_quiet_series(node: Node) -> float | None:
    """Judge all that are due. Returns the seconds until the next one is, if there is one."""
    first_due = select(Series).where(Series.quiet_at.is_not(None)).order_by(Series.quiet_at)
    while True:
        with node.store.read() as session:
            due = session.scalar(first_due.limit(1))
        if due is None or due.quiet_at is None:
            return None
        if (wait_s := (due.quiet_at - now()).total_seconds()) > 0:
            return wait_s
        with node.store.write() as session, changing(session, due.uid) as series:
            # A sender may have come back since the read.
            if series.quiet_at != due.quiet_at:
                continue
            if any(uid == series.uid for uid, _ in list(Transfer.unrecorded_losses)):
                _restart_quiet_time(node, series)
            else:
                judge(node, session, series)


def judge(node: Node, session: Session, series: Series) -> None:
    """Decide what becomes of a locked series that nobody is sending to."""
    series.quiet_at, series.hold_reason = None, ""
    slices = slices_of(node.store, session, series.uid)
    problems = []
    arrivals = session.scalars(select(Arrival).where(Arrival.series_uid == series.uid)).all()
    if fault := unmended_fault(arrivals, [file.header for file in slices]):
        reason = f"{fault} Images may be missing; {len(slices)} arrived. Send the series again."
        problems.append(Problem("interrupted", reason, releasable=True))
    else:
        forget_arrivals(session, series)

    routing = Routing(None, {})
    has_job = current_job(session, series) is not None
    if not has_job:
        try:
            routing = _route(node, series, slices)
            allow_uneven = routing.rule is not None and routing.rule.allow_uneven_spacing
            found = check_series((file.header for file in slices), allow_uneven)
        except Exception as error:  # One odd file must not stop every series behind it.
            found = [Problem("unreadable", f"An image cannot be read: {error}")]
        if series.expired_images:
            found = [Problem("expired", f"{EXPIRED} Send the whole series again.")]
        series.rule_name = routing.rule.name if routing.rule else None
        is_released = series.released_revision == series.revision
        problems += [problem for problem in found if not (problem.releasable and is_released)]

    if problems:
        series.stage = "held"
        series.hold_reason = " ".join(problem.reason for problem in problems)
        series.releasable = all(problem.releasable for problem in problems)
        record_event(session, "held", series.uid, series.hold_reason)
        return
    series.releasable = True
    if routing.rule:
        start_job(session, series, routing.rule)
    elif has_job:
        series.stage = "complete"
    else:
        series.stage = "unmatched"
        objections = [f"{name}: {reason}." for name, reason in routing.reasons.items()]
        series.hold_reason = " ".join(["No rule matches.", *objections])
        log.info("series %s: no rule matches", series.uid)
    start_deliveries(session, series)


def start_job(session: Session, series: Series, rule: Rule) -> Job:
    series.stage, series.rule_name, series.hold_reason = "complete", rule.name, ""
    job = Job(
        series_uid=series.uid,
        revision=series.revision,
        rule_name=rule.name,
        rule=rule.model_dump(mode="json"),
        model_name="+".join(rule.models),
    )
    session.add(job)
    session.flush()
    enqueue(session, "segment", job.id, urgent=rule.urgent)
    log.info(
        "series %s: %d images, job %d, rule %s", series.uid, series.image_count, job.id, rule.name
    )
    return job


def forget_arrivals(session: Session, series: Series) -> None:
    session.execute(delete(Arrival).where(Arrival.series_uid == series.uid))


def _route(node: Node, series: Series, slices: Sequence[Slice]) -> Routing:
    for rule in node.rules:
        if series.rule_is_chosen and rule.name == series.rule_name:
            return Routing(rule, {})
    if not slices:
        return Routing(None, {})
    return route(node.rules, slices[0].path, series.calling_ae_title, series.called_ae_title)
