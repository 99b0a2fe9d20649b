"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from aiace_node.models.store import StoredModel

DEFAULT_CONFIG = Path("aiace-node.toml")

Config = Annotated[
    Path,
    typer.Option("--config", envvar="AIACE_CONFIG", metavar="FILE", help="The settings file."),
]

OptionalConfig = Annotated[
    Path | None,
    typer.Option(
        "--config",
        envvar="AIACE_CONFIG",
        metavar="FILE",
        help="Settings whose models_dir adds models.",
    ),
]


def find_model(name: str, config: Path | None) -> "StoredModel":
    """A model by its name, or by the path of its folder, which has a slash in it."""
    from aiace_node.models.store import ModelStore, read_model
    from aiace_node.settings import load_settings

    if Path(name).name != name:
        return read_model(Path(name))
    return ModelStore(load_settings(config).models_dir if config else None).get(name)
