"""`aiace-node train`."""

from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import Annotated

import typer

from aiace_node.cli.data import Data, Pairs, gather
from aiace_node.cli.options import OptionalConfig, find_model
from aiace_node.errors import InputError

_REPORT_STEPS = 100


def train(
    out: Annotated[Path, typer.Option(file_okay=False, help="A new folder for the model.")],
    data: Data = None,
    pairs: Pairs = False,
    base: Annotated[
        str, typer.Option("--from", metavar="MODEL", help="Fine-tune this model (name or folder).")
    ] = "",
    structure: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A structure to learn, or to add; may be repeated."),
    ] = None,
    held_out: Annotated[
        float, typer.Option(min=0, max=0.9, help="The share of patients kept for `models compare`.")
    ] = 0.2,
    editor: Annotated[
        bool, typer.Option("--editor", help="Train a click editor, on all of the folders' cases.")
    ] = False,
    starts: Annotated[
        str,
        typer.Option(metavar="MODEL", help="With --editor: also correct this model's contours."),
    ] = "",
    steps: Annotated[
        int | None, typer.Option(min=1, help="Batches to train on: 12,000, or 600 with --from.")
    ] = None,
    version: Annotated[str, typer.Option(help="Its version; by default, date and time.")] = "",
    seed: Annotated[int, typer.Option(min=0)] = 0,
    config: OptionalConfig = None,
) -> None:
    """Train or fine-tune a model. After an interruption, the same command resumes."""
    if editor and (pairs or structure or not data):
        raise InputError("--editor takes folders of cases, and neither --pairs nor --structure")
    if starts and not editor:
        raise InputError("--starts is for training a click editor; add --editor")
    start = find_model(base, config) if base else None
    records = [] if editor else gather(data or [], pairs, config)
    total = steps or (600 if start else 12_000)
    losses: list[float] = []
    times: list[float] = []

    def report(step: int, loss: float) -> None:
        losses.append(loss)
        times.append(monotonic())
        if len(losses) > 1 and (len(losses) == 10 or step % _REPORT_STEPS == 0):
            recent = times[-10 * _REPORT_STEPS :]
            minutes = (recent[-1] - recent[0]) / (len(recent) - 1) * (total - step) / 60
            mean = fmean(losses[-_REPORT_STEPS:])
            typer.echo(f"step {step} of {total}: loss {mean:.4f}, {minutes:.0f} min left")

    from aiace_node.training.run import Run, train_editor, train_segmenter

    run = Run(out, version or f"{datetime.now(UTC):%Y%m%d.%H%M}", total, report, start, seed)
    if editor:
        train_editor(run, data or [], find_model(starts, config) if starts else None)
    else:
        train_segmenter(run, records, structure or [], held_out)
    typer.echo(f"Wrote version {run.version} to {out}")
