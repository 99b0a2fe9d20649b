"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("aiace-node.toml")

Config = Annotated[
    Path,
    typer.Option("--config", envvar="AIACE_CONFIG", metavar="FILE", help="The settings file."),
]
