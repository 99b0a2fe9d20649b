"""`aiace-node models compare`, `promote` and `undo`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aiace_node.cli.data import Data, Pairs, gather
from aiace_node.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    Config,
    OptionalConfig,
    check_model_name,
    find_model,
    models_dir_of,
)
from aiace_node.cli.tables import print_table
from aiace_node.errors import InputError

if TYPE_CHECKING:
    from aiace_node.store.node import Node

Candidate = Annotated[
    Path, typer.Argument(exists=True, file_okay=False, help="The new model's folder.")
]


def compare(
    candidate: Candidate,
    current: Annotated[str, typer.Option("--with", metavar="NAME", help="The model in use.")],
    data: Data = None,
    pairs: Pairs = False,
    config: OptionalConfig = None,
    as_json: AsJson = False,
) -> None:
    """Set a candidate beside the model in use, on the patients that neither was trained on."""
    from aiace_node.models.store import read_model
    from aiace_node.training.segmenter_scores import compare_models

    old, new = find_model(current, config), read_model(candidate)
    scores = compare_models(old, new, gather(data or [], pairs, config))
    if as_json:
        print(json.dumps(scores, indent=1))
        return
    print(f"{old.version} against {new.version}, on {scores['patients']} held-out patients\n")
    rows = [
        (
            organ,
            row["cases"],
            *(
                " -> ".join("-" if value is None else f"{value:.{digits}f}" for value in row[key])
                for key, digits in (("dice", 3), ("median_hd95_mm", 1))
            ),
            row["better"],
            row["worse"],
            f"{row['p']:.2g}",
        )
        for organ, row in scores["organs"].items()
    ]
    print_table(("Organ", "Cases", "Dice", "Median HD95, mm", "Better", "Worse", "p"), rows)
    print(f"\nCases that the node would hold: {' -> '.join(map(str, scores['held']))}")


def promote(
    candidate: Candidate,
    name: Annotated[str, typer.Option("--as", metavar="NAME", help="The name that rules use.")],
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Put a model into use. The one that it replaces is kept, for `models undo`."""
    from aiace_node.models import versions
    from aiace_node.models.engine import Engine
    from aiace_node.models.store import read_model

    node, models_dir = _open(config, name)
    new = read_model(candidate)
    Engine(new)  # What cannot be loaded must not be put into use.
    if name in node.models.names():
        old = node.models.get(name)
        if old.version == new.version:
            raise InputError(f"{name} is {old.version} already; QA could not tell the two apart")
        if old.kind != new.kind:
            raise InputError(f"{name} is of the kind {old.kind}, and the candidate is not")
        if lost := sorted(set(old.structure_names) - set(new.structure_names)):
            raise InputError(f"the candidate draws no {', '.join(lost)}; use another name for it")
    versions.promote(models_dir, name, new)
    _announce(node, f"{name} is now version {new.version}.")


def undo(
    name: Annotated[str, typer.Argument(help="The name that a model was promoted as.")],
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Go back to the model that was in use before the last promotion."""
    from aiace_node.models import versions
    from aiace_node.store.node import open_node

    node, models_dir = _open(config, name)
    current = node.models.get(name)
    versions.undo(models_dir, name)
    try:
        open_node(config)
    except InputError as error:
        versions.promote(models_dir, name, current)
        raise InputError(f"Nothing was undone; change the rules first.\n{error}") from None
    known = name in node.models.names()
    _announce(
        node, f"{name} is " + (f"{node.models.get(name).version} again." if known else "gone.")
    )


def _open(config: Path, name: str) -> "tuple[Node, Path]":
    from aiace_node.store.node import open_node

    check_model_name(name)
    return open_node(config), models_dir_of(config)


def _announce(node: "Node", message: str) -> None:
    from aiace_node.store.audit import login_name
    from aiace_node.store.events import record_event

    with node.store.write() as session:
        record_event(session, "model", None, message, login_name())
    print(message)
