"""What an administrator can do to a series, from the command line or the browser.

Each action is one transaction, is recorded with who took it, and returns the series as it then
stands. Each raises `UnknownSeriesError`, or `StateError` if it does not apply.
"""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from aiace_node.errors import InputError
from aiace_node.intake.completion import forget_arrivals, judge, start_job
from aiace_node.routing.rules import Rule
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.results import schedule_delivery, start_deliveries, withdraw
from aiace_node.store.series import EXPIRED, StateError, changing, current_job, live_results
from aiace_node.store.tables import ReceivedObject, Series
from aiace_node.store.trash import empty_trash, throw_away
from aiace_node.toml_file import suggest


def release(node: Node, series_uid: str, actor: str, reason: str) -> Series:
    """Let a held series go on to its job, or a held or kept-back result to its destinations."""
    _require_reason(reason)
    with node.store.write() as session, changing(session, series_uid) as series:
        if series.stage == "held":
            if not series.releasable:
                raise StateError(
                    "this hold cannot be released; discard the series and send it again. "
                    + series.hold_reason
                )
            record_event(session, "released", series.uid, reason, actor)
            series.released_revision = series.revision
            forget_arrivals(session, series)
            judge(node, session, series)
        else:
            waiting = [r for r in live_results(session, series) if r.state != "current"]
            if not waiting or not series.is_settled:
                raise StateError(f"there is nothing to release: the series is {series.state}")
            record_event(session, "released", series.uid, reason, actor)
            for result in waiting:
                result.state = "current"
            start_deliveries(session, series)
    return series


def retry(node: Node, series_uid: str, actor: str) -> Series:
    """Judge a held or unmatched series afresh, run a failed job again, or send what is unsent."""
    with node.store.write() as session, changing(session, series_uid) as series:
        if series.stage != "held":
            _require_settled(series)
        job = current_job(session, series)
        unsent = [
            delivery
            for result in live_results(session, series)
            for delivery in result.deliveries
            if delivery.state in ("pending", "failed")
        ]
        if series.stage == "held" or (job is None and not unsent):
            judge(node, session, series)
            what = "Routing"
        elif unsent:
            for delivery in unsent:
                delivery.failing_since = None
                schedule_delivery(session, delivery)
            what = "Delivery to " + ", ".join(delivery.destination for delivery in unsent)
        elif job and job.state == "failed":
            start_job(session, series, _rule(node, job.rule_name))
            what = "Segmentation"
        else:
            raise StateError(f"there is nothing to retry: the series is {series.state}")
        record_event(session, "retried", series.uid, f"{what} was tried again.", actor)
    return series


def run_with_rule(node: Node, series_uid: str, rule_name: str, actor: str) -> Series:
    """Segment with a rule of one's choice, matching or not. It replaces the automatic result."""
    rule = _rule(node, rule_name)
    with node.store.write() as session, changing(session, series_uid) as series:
        _require_settled(series)
        if _has_run(node, session, series, rule):
            raise StateError(f"these images have already been run with rule {rule.name}")
        why = f"The series was run again with rule {rule.name}."
        withdraw(session, series, why, accepted_too=False)
        series.rule_is_chosen = True
        start_job(session, series, rule)
        record_event(session, "run", series.uid, f"Run with rule {rule.name}.", actor)
    return series


def discard(node: Node, series_uid: str, actor: str, reason: str) -> Series:
    """Delete the images, so that the series can be sent afresh. Its history and results stay."""
    _require_reason(reason)
    with node.store.write() as session, changing(session, series_uid) as series:
        if series.stage in ("receiving", "discarded"):
            raise StateError(f"the series cannot be discarded: it is {series.stage}")
        withdraw(session, series, "The images were discarded.")
        forget_arrivals(session, series)
        paths = session.scalars(
            delete(ReceivedObject)
            .where(ReceivedObject.series_uid == series.uid, ReceivedObject.header.is_not(None))
            .returning(ReceivedObject.path)
        ).all()
        throw_away(session, paths)
        series.stage, series.hold_reason, series.rule_is_chosen = "discarded", "", False
        series.image_count = series.expired_images = 0
        series.revision += 1
        record_event(session, "discarded", series.uid, reason, actor)
    empty_trash(node.store)
    return series


def _has_run(node: Node, session: Session, series: Series, rule: Rule) -> bool:
    """Whether running `rule` would only give the same contours a second UID."""
    job = current_job(session, series)
    if job is None or job.state == "failed" or job.rule != rule.model_dump(mode="json"):
        return False
    return job.model_version in (None, rule.lineup(node.models).version)


def _rule(node: Node, name: str) -> Rule:
    rules = {rule.name: rule for rule in node.rules}
    if name not in rules:
        raise InputError(f"there is no rule {name!r}; {suggest(name, rules)}")
    return rules[name]


def _require_settled(series: Series) -> None:
    if not series.is_settled:
        advice = "; release or discard it first" if series.stage == "held" else ""
        raise StateError(f"the series is {series.stage}{advice}")
    if series.expired_images:
        raise StateError(f"{EXPIRED} Send the series again first")


def _require_reason(reason: str) -> None:
    if not reason.strip():
        raise InputError("reason: say why; it goes on record")
