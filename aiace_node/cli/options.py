"""Options that several commands share, and what they lead to."""

import re
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aiace_node.errors import InputError

if TYPE_CHECKING:
    from aiace_node.models.store import ModelStore, StoredModel
    from aiace_node.settings import Settings
    from aiace_node.store.database import Store

DEFAULT_CONFIG = Path("aiace-node.toml")


def _config(meaning: str) -> Any:
    def file(path: Path | None) -> Path | None:
        return path / DEFAULT_CONFIG if path and path.is_dir() else path

    return typer.Option(
        "--config", envvar="AIACE_CONFIG", metavar="FILE", callback=file, help=meaning
    )


Config = Annotated[Path, _config("The settings file, or its folder.")]

OptionalConfig = Annotated[
    Path | None,
    _config(f"The settings file. Without it: ./{DEFAULT_CONFIG}, or else what is bundled."),
]

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Day = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="That day included."),
]


def store_of(config: Path) -> "Store":
    """Without the rules, so that a mistake in one does not keep anybody from looking."""
    from aiace_node.settings import load_settings
    from aiace_node.store.database import open_store

    return open_store(load_settings(config))


def optional_settings(config: Path | None) -> "Settings | None":
    from aiace_node.settings import load_settings

    return load_settings(config or DEFAULT_CONFIG) if config or DEFAULT_CONFIG.exists() else None


def models_of(config: Path | None) -> "ModelStore":
    from aiace_node.models.store import ModelStore

    settings = optional_settings(config)
    return ModelStore(settings.models_dir if settings else None)


def find_model(name: str, config: Path | None) -> "StoredModel":
    """A model by its name, or by the path of its folder. Where it could be both, it is a name."""
    from aiace_node.models.store import read_model

    if (folder := Path(name)).name == name:
        models = models_of(config)
        if name in models.names() or not folder.is_dir():
            return models.get(name)
    return read_model(folder)


def models_dir_of(config: Path) -> Path:
    """Where a new model goes."""
    if (folder := models_of(config).extra_dir) is None:
        raise InputError(f'{config}: models_dir: it is not set; add models_dir = "models"')
    return folder


def check_model_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"{name!r} cannot name a model; use letters, digits, '-', '_' and '.'")
