"""`aiace-node qa`."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aiace_node.cli.export import export
from aiace_node.cli.options import (
    DEFAULT_CONFIG,
    Config,
    Day,
    OptionalConfig,
    optional_settings,
    store_of,
)
from aiace_node.cli.tables import print_table
from aiace_node.errors import InputError

if TYPE_CHECKING:
    from aiace_node.qa.records import Outcome
    from aiace_node.settings import Qa
    from aiace_node.store.database import Store

app = typer.Typer(
    help="See where, how much and by whom contours are corrected.", no_args_is_help=True
)

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]

app.command()(export)


def _folder(meaning: str) -> Any:
    return typer.Option(exists=True, file_okay=False, metavar="DIR", help=meaning)


@app.command()
def compare(
    automatic: File,
    adjusted: File,
    ct: Annotated[Path, _folder("The CT that both are drawn on.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure, as JSON.")] = False,
    config: OptionalConfig = None,
) -> None:
    """Measure one pair of structure sets. Needs no node, and stores nothing."""
    from aiace_node.qa.compare import compare_files
    from aiace_node.settings import Qa

    settings = optional_settings(config)
    outcomes = compare_files(automatic, adjusted, ct, settings.qa if settings else Qa())
    if as_json:
        print(json.dumps({"structures": {o.organ: _as_json(o) for o in outcomes}}, indent=2))
        return
    header = "Structure", "Status", "Dice", "HD95", "Mean", "Surface Dice", "Added path"
    print_table((*header, "Adjustment (10th, 90th)", "Note"), map(_as_row, outcomes))
    print("Lengths are in mm. A positive adjustment enlarged the structure.")


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The page; the CSV files go beside it.")] = Path(
        "qa-report.html"
    ),
    since: Day = None,
    until: Day = None,
    model_version: Annotated[str, typer.Option(help="A model's name, version, or both.")] = "",
    protocol: str = "",
    observer: str = "",
    approval: Annotated[str, typer.Option(help="APPROVED, UNAPPROVED or REJECTED.")] = "",
    identify: Annotated[bool, typer.Option("--identify", help="Name the patients.")] = False,
    note: Annotated[str, typer.Option(help="A line to show under the title.")] = "",
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Write the report: one HTML file that works offline, with CSV beside it."""
    from aiace_node.qa.pairing import follow_up
    from aiace_node.qa.report.content import Filters
    from aiace_node.qa.report.page import render_page
    from aiace_node.qa.report.stored import load_report
    from aiace_node.qa.report.tables import write_tables
    from aiace_node.toml_file import suggest

    store, settings = _open(config)
    follow_up(store, settings)
    days = (time.date() if time else None for time in (since, until))
    filters = Filters(next(days), next(days), model_version, protocol, observer, approval)
    content = load_report(store, settings, filters, identify)
    for key, known in content.choices.items():
        if getattr(filters, key) and not any(filters.matches(key, value) for value in known):
            wanted = getattr(filters, key)
            advice = suggest(wanted, filter(None, known))
            raise InputError(f"--{key.replace('_', '-')}: no case has {wanted!r}; {advice}")
    out = out / "qa-report.html" if out.is_dir() else out
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(render_page(content, note), encoding="utf-8")
        tables = write_tables(content, out)
    except OSError as error:
        raise InputError(f"{error.filename or out}: cannot be written: {error.strerror}") from None
    print(f"Cases: {len(content.cases)}. Findings: {len(content.findings)}. Written:")
    print(out, *tables, sep="\n")


@app.command("import")
def import_pairs(
    automatic: Annotated[Path, _folder("The structure sets as the auto-contouring made them.")],
    adjusted: Annotated[Path, _folder("The same cases after review.")],
    ct: Annotated[Path, _folder("Their CT series. Only the geometry is kept.")],
    model_version: Annotated[
        str, typer.Option(help="What to call the model; by default, what each file says.")
    ] = "",
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Add past pairs from any auto-contouring. Run it again, and it goes on where it stopped."""
    from aiace_node.qa.importing import import_pair, read_archive
    from aiace_node.qa.pairing import follow_up

    store, settings = _open(config)
    archive = read_archive(automatic, adjusted, ct, model_version)
    for problem in archive.problems:
        typer.echo(problem, err=True)
    states: Counter[str] = Counter()
    for index, path in enumerate(archive.adjusted, start=1):
        row = import_pair(store, settings, archive, path)
        states[row.state] += 1
        typer.echo(f"[{index}/{len(archive.adjusted)}] {path}: {row.state}. {row.reason}".strip())
    typer.echo("Registering to the reference shapes...")
    follow_up(store, settings)
    typer.echo(f"{states['paired']} paired, {states['unpaired']} not paired.")
    if states["unpaired"] or archive.problems:
        raise typer.Exit(1)


@app.command()
def cases(
    number: Annotated[list[int] | None, typer.Argument(help="Only these cases.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Say whose each numbered case is, and list what could not be paired."""
    from aiace_node.qa.archive import load_cases
    from aiace_node.qa.report.stored import load_unpaired

    store = store_of(config)
    chosen = [case for case in load_cases(store) if not number or case.number in number]
    if unknown := set(number or ()) - {case.number for case in chosen}:
        raise InputError(f"there is no case {min(unknown)}")
    keys = "patient_id", "patient_name", "model_version", "observer", "series_uid"
    print_table(
        ("Case", "Reviewed", "Patient ID", "Name", "Model", "Observer", "CT series"),
        (
            (c.number, f"{c.reviewed_at.astimezone():%F}", *(getattr(c, k) for k in keys))
            for c in chosen
        ),
    )
    if not number and (unpaired := load_unpaired(store)):
        print()
        print_table(
            ("Not paired", "Patient ID", "From", "Reason"),
            (
                (f"{u.received_at.astimezone():%F}", u.patient_id, u.source, u.reason)
                for u in unpaired
            ),
        )


@app.command()
def reference(
    organ: str,
    number: Annotated[
        list[int] | None, typer.Argument(help="Cases; with none, the one of median volume.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Choose an organ's reference shape, or several where its topology differs."""
    from aiace_node.qa.atlas import choose_references, load_references
    from aiace_node.store.audit import login_name

    store = store_of(config)
    choose_references(store, organ, number or [], login_name())
    for each in load_references(store, organ):
        print(
            f"Shape of case {each.case_number}: {len(each.maps_mm)} cases registered, "
            f"{len(each.flagged)} badly and left out."
        )


@app.command()
def remeasure(config: Config = DEFAULT_CONFIG) -> None:
    """Measure every kept pair again, as after a change of thresholds or aliases."""
    from aiace_node.qa.archive import load_cases
    from aiace_node.qa.pairing import follow_up, measure_again

    store, settings = _open(config)
    numbers = [case.number for case in load_cases(store)]
    with typer.progressbar(numbers, label="Measuring") as progress:
        for number in progress:
            measure_again(store, settings, number)
    follow_up(store, settings)


def _open(config: Path) -> tuple["Store", "Qa"]:
    from aiace_node.settings import load_settings
    from aiace_node.store.database import open_store

    settings = load_settings(config)
    return open_store(settings), settings.qa


def _as_json(outcome: "Outcome") -> dict[str, Any]:
    fields: dict[str, Any] = {"status": outcome.status}
    if outcome.measures:
        fields |= {key: round(value, 4) + 0.0 for key, value in asdict(outcome.measures).items()}
        fields["adjustment_mm"] = {key: fields.pop(f"{key}_mm") for key in ("p10", "median", "p90")}
    extra = {"returned_as": outcome.returned_as, "missed": outcome.missed, "note": outcome.note}
    return fields | extra


def _as_row(outcome: "Outcome") -> list[str]:
    from aiace_node.qa.findings import signed

    figures = [""] * 6
    if m := outcome.measures:
        figures = [
            f"{m.dice:.3f}",
            f"{m.hd95_mm:.1f}",
            f"{m.mean_surface_distance_mm:.2f}",
            f"{m.surface_dice:.3f}",
            f"{m.added_path_length_mm:.0f}",
            f"{signed(m.median_mm)} ({signed(m.p10_mm)}, {signed(m.p90_mm)})",
        ]
    return [outcome.organ, outcome.status, *figures, "missed" if outcome.missed else outcome.note]
