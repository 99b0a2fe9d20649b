"""The cases that train, evaluate and compare are given."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aiace_node.cli.options import DEFAULT_CONFIG, store_of
from aiace_node.errors import InputError

if TYPE_CHECKING:
    from aiace_node.training.records import Record

Data = Annotated[
    list[Path] | None,
    typer.Argument(
        exists=True, file_okay=False, help="Folders of NIfTI cases, or of CTs with RTSTRUCTs."
    ),
]
Pairs = Annotated[
    bool, typer.Option("--pairs", help="Use the node's approved and accepted corrections.")
]


def gather(data: Sequence[Path], pairs: bool = False, config: Path | None = None) -> "list[Record]":
    from aiace_node.training.dicom_records import find_records

    records = []
    for folder in data:
        if not (found := find_records(folder)):
            raise InputError(f"{folder} holds no case: no ct.nii.gz, and no CT with an RTSTRUCT")
        records += found
    if pairs:
        from aiace_node.qa.corrections import corrected_records

        found, notes = corrected_records(store_of(config or DEFAULT_CONFIG))
        for note in notes:
            typer.echo(note, err=True)
        if not found:
            raise InputError("the node has no approved or accepted correction with its CT")
        records += found
    if not records:
        raise InputError("name a folder of cases, or --pairs")
    return records
