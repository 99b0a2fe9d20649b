"""`aiace-node jobs`: what became of each series, and what to do about it."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from aiace_node.cli.options import DEFAULT_CONFIG, Config, store_of
from aiace_node.cli.tables import print_table, printable
from aiace_node.errors import InputError

if TYPE_CHECKING:
    from aiace_node.store.node import Node
    from aiace_node.store.tables import Event, Series

app = typer.Typer(help="List and explain series; retry, release or discard them.")

SeriesName = Annotated[
    str, typer.Argument(metavar="SERIES", help="Its UID, or enough of the UID's end.")
]
Reason = Annotated[str, typer.Option(help="Why; it goes on record.")]
Actor = Annotated[str | None, typer.Option("--by", help="Who; by default your login name.")]
Limit = Annotated[int, typer.Option(min=1, help="At most this many, the newest.")]
States = Annotated[list[str] | None, typer.Option("--state", help="Only this state; repeatable.")]
Search = Annotated[str, typer.Option(help="Part of a patient's name or ID, or of a protocol.")]

_UID_END = 12


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, config: Config = DEFAULT_CONFIG) -> None:
    if context.invoked_subcommand is None:
        list_(config=config)
    else:  # `jobs --config FILE show ...` is as good as `jobs show ... --config FILE`.
        context.default_map = {context.invoked_subcommand: {"config": config}}


@app.command("list")
def list_(
    states: States = None, search: Search = "", limit: Limit = 50, config: Config = DEFAULT_CONFIG
) -> None:
    """List the series, newest first. This is what `jobs` alone does."""
    from aiace_node.store.tables import State
    from aiace_node.store.worklist import list_series

    if unknown := set(states or ()) - set(get_args(State)):
        raise InputError(f"--state: {min(unknown)!r} is not one of {', '.join(get_args(State))}")
    with store_of(config).read() as session:
        found = list_series(session, states=states or (), search=search, limit=limit)
    print_table(
        ["Series", "Received", "Patient", "Images", "Rule", "State", "Why"],
        (
            [
                s.uid[-_UID_END:],
                _time(s.received_at),
                f"{s.patient_id} {s.patient_name}",
                s.image_count,
                s.rule_name or "",
                s.state,
                s.reason,
            ]
            for s in found
        ),
    )


@app.command()
def show(series: SeriesName, config: Config = DEFAULT_CONFIG) -> None:
    """Explain one series: its state, jobs, results, deliveries and events."""
    from aiace_node.store.worklist import find_series_uid, history

    with store_of(config).read() as session:
        past = history(session, find_series_uid(session, series))
    row = past.series
    _print(f"Series    {row.uid}")
    _print(f"Patient   {row.patient_id} {row.patient_name}")
    _print(f"Protocol  {row.protocol or '(none)'}  {row.description}")
    _print(f"Received  {_time(row.received_at)} from {row.source}, {row.image_count} images")
    _print(f"State     {row.state}  {row.reason}")
    if advice := _advice(row):
        _print(f"Next      {advice}")
    for job in past.jobs:
        model = " ".join(filter(None, [job.model_name, job.model_version]))
        _print(f"Job {job.id}: rule {job.rule_name}, model {model}, {job.state}  {job.error}")
    for result in past.results:
        maker = f"accepted by {result.author}" if result.author else f"job {result.job_id}"
        _print(f'Result "{result.label}" ({maker}): {result.state}, {result.sop_instance_uid}')
        for warning in result.warnings:
            _print(f"  warning: {warning}")
        for delivery in result.deliveries:
            when = f" {_time(delivery.sent_at)}" if delivery.sent_at else ""
            if delivery.next_try_at:
                when = f", try {delivery.attempts + 1} at {_time(delivery.next_try_at)}"
            _print(f"  to {delivery.destination}: {delivery.state}{when}  {delivery.error}")
    for item in past.left_out:
        _print(f"Left out: {item.note}, {item.sop_instance_uid}")
    for event in past.events:
        _print(f"{_time(event.at)} {event.kind}: {_told(event)}")


@app.command()
def events(limit: Limit = 50, config: Config = DEFAULT_CONFIG) -> None:
    """List holds, failures, superseded results, and what people did about them."""
    from aiace_node.store.events import recent_events

    with store_of(config).read() as session:
        found = recent_events(session, limit=limit)
    print_table(
        ["Series", "Time", "Event", "What"],
        ([(e.series_uid or "")[-_UID_END:], _time(e.at), e.kind, _told(e)] for e in found),
    )


@app.command("left-out")
def left_out(limit: Limit = 50, config: Config = DEFAULT_CONFIG) -> None:
    """List the objects that were accepted but are of no use here, such as dose reports."""
    from aiace_node.store import worklist

    with store_of(config).read() as session:
        found = worklist.left_out(session, limit=limit)
    print_table(
        ["Series", "Received", "Source", "What"],
        ([o.series_uid[-_UID_END:], _time(o.received_at), o.source, o.note] for o in found),
    )


@app.command()
def workers(config: Config = DEFAULT_CONFIG) -> None:
    """List the workers of the past week, and what each is doing."""
    from aiace_node.settings import load_settings
    from aiace_node.store.database import open_store
    from aiace_node.store.workers import seconds_silent

    store = open_store(settings := load_settings(config))
    if not store.is_shared:
        raise InputError("without database_url, the only worker is the one that `serve` runs")
    taken = store.dbos.list_workflows(status="PENDING", queue_name="segment", load_input=False)
    doing = {task.executor_id: task.workflow_id.replace("segment-", "job ") for task in taken}
    with store.read() as session:
        silent = seconds_silent(session)
    limit_s = settings.workers.takeover_seconds
    rows = [
        (name, doing.get(name, "idle") if s < limit_s else "lost", f"{max(s, 0):.0f} s ago")
        for name, s in silent.items()
    ]
    print_table(("Worker", "State", "Last seen"), rows)


@app.command()
def retry(series: SeriesName, by: Actor = None, config: Config = DEFAULT_CONFIG) -> None:
    """Run a failed job again, send what is unsent now, or apply changed rules."""
    from aiace_node.pipeline import actions

    _report(actions.retry(*_find(config, series), _actor(by)))


@app.command()
def release(
    series: SeriesName, reason: Reason, by: Actor = None, config: Config = DEFAULT_CONFIG
) -> None:
    """Let a held series, or a held or kept-back result, go on."""
    from aiace_node.pipeline import actions

    _report(actions.release(*_find(config, series), _actor(by), reason))


@app.command()
def discard(
    series: SeriesName, reason: Reason, by: Actor = None, config: Config = DEFAULT_CONFIG
) -> None:
    """Delete a series' images, so that it can be sent afresh."""
    from aiace_node.pipeline import actions

    _report(actions.discard(*_find(config, series), _actor(by), reason))


@app.command()
def run(
    series: SeriesName,
    rule: Annotated[str, typer.Option(help="The rule's file name without .toml.")],
    by: Actor = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Segment a series with a rule of your choice."""
    from aiace_node.pipeline import actions

    _report(actions.run_with_rule(*_find(config, series), rule, _actor(by)))


def _find(config: Path, name: str) -> tuple["Node", str]:
    from aiace_node.store.node import open_node
    from aiace_node.store.worklist import find_series_uid

    node = open_node(config)
    with node.store.read() as session:
        return node, find_series_uid(session, name)


def _actor(by: str | None) -> str:
    from aiace_node.store.audit import login_name

    return by or login_name()


def _advice(series: "Series") -> str:
    if series.stage == "held" and not series.releasable:
        return "`jobs discard` it, then send it again."
    return {
        "held": "Check it; then `jobs release` or `jobs discard` it.",
        "kept": "Check the result in the editor; then `jobs release` it.",
        "unmatched": "`jobs run` it with a rule, or change the rules and `jobs retry` it.",
        "failed": "Remove the cause; then `jobs retry` it.",
    }.get(series.state, "")


def _report(series: "Series") -> None:
    _print(f"Series {series.uid} is now {series.state}. {series.reason}")


def _told(event: "Event") -> str:
    return f"{event.message} (by {event.actor})" if event.actor else event.message


def _time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def _print(line: str) -> None:
    print(printable(line))
