"""`aiace-node init`."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from aiace_node.cli.options import DEFAULT_CONFIG
from aiace_node.errors import InputError
from aiace_node.resources import bundled


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", file_okay=False, help="Made if need be.")
    ],
) -> None:
    """Write commented settings and rules to start from."""
    config = folder / DEFAULT_CONFIG
    originals = {config: Path(__file__).with_name("starter.toml")}
    for rule in sorted(bundled("routing_rules").glob("*.toml")):
        originals[folder / "routing_rules" / rule.name] = rule
    if taken := [path for path in originals if path.exists()]:
        raise InputError(f"{taken[0]} already exists, so nothing was written; choose a new folder")
    for path, original in originals.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, path)
        print(f"Wrote {path}")
    (folder / "models").mkdir(exist_ok=True)
    print("\nEnter your scanner and planning system in the settings, then:\n")
    for command in ("check", "token create YOUR_NAME --role administrator", "serve"):
        print(f"  aiace-node {command} --config {shlex.quote(str(config))}")
