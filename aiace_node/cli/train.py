"""`aiace-node train`."""

from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import Annotated

import typer

_REPORT_STEPS = 100


def train(
    data: Annotated[
        list[Path], typer.Argument(exists=True, file_okay=False, help="Folders of NIfTI cases.")
    ],
    out: Annotated[Path, typer.Option(help="The new model's folder, which gives it its name.")],
    editor: Annotated[
        bool, typer.Option("--editor", help="Train a click editor, not a segmentation model.")
    ] = False,
    steps: Annotated[int, typer.Option(min=1, help="Batches to train on.")] = 10_000,
    version: Annotated[str, typer.Option(help="Its version; by default, date and time.")] = "",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train a model. After an interruption, the same command resumes."""
    from aiace_node.training.run import train_model

    losses: list[float] = []
    started = monotonic()

    def report(step: int, loss: float) -> None:
        losses.append(loss)
        if len(losses) == 1 or step % _REPORT_STEPS == 0:
            minutes = (monotonic() - started) / len(losses) * (steps - step) / 60
            left = f", {minutes:.0f} min left" if len(losses) > 1 else ""
            typer.echo(f"step {step} of {steps}: loss {fmean(losses[-_REPORT_STEPS:]):.4f}{left}")

    version = version or f"{datetime.now(UTC):%Y%m%d.%H%M}"
    model = train_model(
        data, out, editor=editor, version=version, steps=steps, seed=seed, report=report
    )
    typer.echo(f"Wrote {model.name} {model.version} to {out}")
