"""The default rules and models that come with the program."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent


def bundled(name: Literal["routing_rules", "model_store"]) -> Path:
    """A wheel carries these folders inside the package; a checkout has them beside it."""
    in_wheel = _PACKAGE / "bundled" / name
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / name
