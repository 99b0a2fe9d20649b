"""`aiace-node qa export`."""

from pathlib import Path
from typing import Annotated

import typer

from aiace_node.cli.data import gather
from aiace_node.cli.options import DEFAULT_CONFIG, Config


def export(
    out: Annotated[Path, typer.Option(file_okay=False, help="A new folder for the data set.")],
    structure: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A structure to write; may be repeated."),
    ] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Write the approved and accepted corrections as a pseudonymised nnU-Net data set."""
    from aiace_node.training.export import export_nnunet
    from aiace_node.training.records import common_structures

    records = gather([], pairs=True, config=config)
    notes = export_nnunet(records, structure or common_structures(records), out)
    for note in notes:
        typer.echo(note, err=True)
    print(f"Wrote {len(records) - len(notes)} cases to {out}. The images still show faces.")
