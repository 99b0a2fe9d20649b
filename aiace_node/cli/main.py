"""The entry point and the table of commands."""

import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from aiace_node import __version__
from aiace_node.errors import InputError

# Command: "module:object" under aiace_node.cli, a function or a typer.Typer of subcommands.
# --help imports them all, so they import whatever is slow inside the command.
COMMANDS: dict[str, str] = {
    "serve": "serve:serve",
    "worker": "serve:worker",
    "jobs": "jobs:app",
    "demo": "demo:demo",
    "init": "init:init",
    "check": "check:check",
    "segment": "segment:segment",
    "rules": "rules:app",
    "qa": "qa:app",
    "token": "token:app",
    "audit": "audit:audit",
    "models": "models:app",
    "train": "train:train",
    "evaluate": "evaluate:evaluate",
    "backup": "housekeeping:backup",
    "restore": "housekeeping:restore",
    "erase": "housekeeping:erase",
    "tidy": "housekeeping:tidy",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"aiace-node {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Contour radiotherapy CT, correct the contours by clicking, and audit the corrections."""


def _with_whole_summaries(group: Any) -> Any:
    """By default, a list of commands cuts each summary off at the end of the line."""
    for command in getattr(group, "commands", {}).values():
        command.short_help = command.help.partition("\n")[0]
        _with_whole_summaries(command)
    return group


def main(arguments: Sequence[str] | None = None) -> None:
    # Imports and contours make objects by the hundred thousand, and hardly a cycle. By default the
    # collector would search them again and again, and several times more on the way out.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # Typer's own tracebacks can print local variables, and so patients' names.
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, place in COMMANDS.items():
        module, _, attribute = place.partition(":")
        command = getattr(importlib.import_module(f"aiace_node.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    try:
        _with_whole_summaries(typer.main.get_command(app))(arguments, prog_name="aiace-node")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    except OSError as error:  # A folder that is read-only, a disk that is full.
        print(f"{error.filename}: {error.strerror}" if error.filename else error, file=sys.stderr)
        sys.exit(1)
