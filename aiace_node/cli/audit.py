"""`aiace-node audit`."""

import json
from datetime import datetime, timedelta
from typing import Annotated

import typer

from aiace_node.cli.options import DEFAULT_CONFIG, Config, Day, store_of
from aiace_node.cli.tables import print_table

_SHOWN = 100


def _midnight(day: datetime) -> datetime:
    """In local time. The calendar's very ends, typed to mean "ever", have none."""
    return day.replace(year=min(max(day.year, 1972), 9996)).astimezone()


def audit(
    series: Annotated[str, typer.Option(help="A series UID, or its end.")] = "",
    patient: Annotated[str, typer.Option(help="A patient ID.")] = "",
    by: Annotated[str, typer.Option(help="A token's, login's or source's name.")] = "",
    action: Annotated[str, typer.Option(help="Such as received, viewed, edited or sent.")] = "",
    since: Day = None,
    until: Day = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"Only the newest; {_SHOWN} if nothing else is given.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """List who received, viewed, edited, sent or deleted what, oldest first."""
    from aiace_node.store.audit import recorded_actions, search
    from aiace_node.toml_file import suggest

    is_narrowed = any([series, patient, by, action, since, until, as_json])
    with store_of(config).read() as session:
        found = search(
            session,
            series=series,
            patient_id=patient,
            actor=by,
            action=action,
            since=since and _midnight(since),
            until=until and _midnight(until) + timedelta(days=1),
            limit=limit or (None if is_narrowed else _SHOWN),
        )
        # A misspelt action must not read as proof that nobody did it.
        if action and not found and action not in (known := recorded_actions(session)):
            typer.echo(f"No entry at all is {action!r}; {suggest(action, known)}", err=True)
    rows = [
        {
            "time": entry.at.astimezone().isoformat(timespec="seconds"),
            "who": entry.actor,
            "action": entry.action,
            "patient": patient_id,
            "series": entry.series_uid or "",
            "detail": entry.detail,
        }
        for entry, patient_id in found
    ]
    if as_json:
        for row in rows:
            print(json.dumps(row))
    else:
        header = ["Time", "Who", "Action", "Patient", "Series", "Detail"]
        print_table(header, (list(row.values()) for row in rows))
