"""`aiace-node demo`."""

import signal
from pathlib import Path
from typing import Annotated

import typer


def demo(
    dicom_dir: Annotated[
        Path | None,
        typer.Argument(metavar="[DICOM_DIR]", help="A head-and-neck CT; else a synthetic one."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the results; numbered if it exists.")
    ] = Path("aiace-demo"),
) -> None:
    """Run the whole flow on this machine: scanner, node and planning system."""
    from aiace_node.demo.flow import run_demo

    # Ended like Ctrl-C, the demo takes its node down with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_demo(dicom_dir, out)
