"""`aiace-node backup`, `restore`, `erase` and `tidy`. All work beside a running node."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from aiace_node.cli.options import DEFAULT_CONFIG, Config
from aiace_node.errors import InputError

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def backup(
    folder: Annotated[Path, typer.Argument(help="Where backups are kept; each gets a subfolder.")],
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Back up the database, images, results, settings, rules and models; print where."""
    from sqlalchemy.exc import DatabaseError

    from aiace_node.settings import load_settings
    from aiace_node.store.backup import make_backup
    from aiace_node.store.database import open_store

    settings = load_settings(config)
    own = {"data_dir": settings.data_dir, "models_dir": settings.models_dir}
    own |= {f"sources.{name}.folder": source.folder for name, source in settings.sources.items()}
    for key, other in own.items():
        if other and folder.resolve().is_relative_to(other):
            raise InputError(f"{folder} lies within {key}; choose a folder outside it")
    extras = {config.name: config}
    extras |= {f"routing_rules/{rule.name}": rule for rule in settings.rules_dir.glob("*.toml")}
    if settings.models_dir:
        extras["models"] = settings.models_dir
    store = open_store(settings)
    try:
        print(make_backup(store.engine, store.data_dir, folder, extras))
    except DatabaseError as error:
        raise InputError(f"{folder}: cannot back up the database: {error.orig}") from None


def restore(
    folder: Annotated[Path, typer.Argument(help="One backup, as `backup` printed it.")],
    check: Annotated[bool, typer.Option("--check", help="Only check that it is intact.")] = False,
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Put a backup in place of all that the node holds. A running node pauses for it."""
    from aiace_node.housekeeping import restore as restoring
    from aiace_node.settings import load_settings
    from aiace_node.store.audit import login_name

    settings = None if check else load_settings(config)
    contents = restoring.verify(folder)
    made = f"{contents.made_at.astimezone():%Y-%m-%d %H:%M}"
    print(f"The backup of {made} is intact, with {len(contents.files)} files.")
    if settings is None:
        return
    _confirm(f"Replace all that {settings.data_dir} holds with it?", yes)
    try:
        kept = restoring.restore(settings, folder, contents, login_name())
    except OSError as error:
        raise InputError(f"cannot restore into {settings.data_dir}: {error.strerror}") from None
    print("Restored." + (f" What the node held before is in {kept}" if kept else ""))


def erase(
    patient_id: Annotated[str, typer.Argument(help="The whole PatientID.")],
    yes: Yes = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Erase one patient: images, results, QA pairs, drafts, edits and events."""
    from aiace_node.housekeeping import erasure
    from aiace_node.settings import load_settings
    from aiace_node.store.audit import login_name
    from aiace_node.store.database import open_store

    settings = load_settings(config)
    store = open_store(settings)
    traces = erasure.find_patient(store, patient_id)
    # By repr, as text from DICOM must not steer the terminal.
    names = ", ".join(map(repr, sorted(traces.names))) or "No name"
    print(f"{names}: {len(traces.series_uids)} CT series, {len(traces.other_files)} other files.")
    _confirm("Erase all of it for good, undelivered results included?", yes)
    if not yes:  # More may have come while the question stood.
        traces = erasure.find_patient(store, patient_id)
    erasure.erase(store, settings.qa, traces, login_name())
    print("Erased. Backups made with `aiace-node backup` still hold the patient.")


def tidy(config: Config = DEFAULT_CONFIG) -> None:
    """Delete now what is past its retention time. A running node does so every hour."""
    from aiace_node.housekeeping import retention
    from aiace_node.settings import load_settings
    from aiace_node.store.database import open_store
    from aiace_node.store.tables import now

    settings = load_settings(config)
    counts = retention.tidy(open_store(settings), settings.housekeeping, now())
    print("\n".join(f"Deleted {what}: {n}" for what, n in counts.items()) or "Nothing was due.")


def _confirm(question: str, yes: bool) -> None:
    if not yes and not (sys.stdin.isatty() and typer.confirm(question)):
        raise InputError("Nothing was changed. To go ahead without being asked, add --yes.")
