"""`aiace-node models`: the models that rules can name."""

import re
from pathlib import Path
from typing import Annotated

import typer

from aiace_node.cli.options import (
    DEFAULT_CONFIG,
    Config,
    OptionalConfig,
    check_model_name,
    models_dir_of,
    models_of,
)
from aiace_node.cli.promotion import compare, promote, undo
from aiace_node.cli.tables import print_table
from aiace_node.errors import InputError

app = typer.Typer(help="List, import, compare and promote models.", no_args_is_help=True)


@app.command("list")
def list_models(config: OptionalConfig = None) -> None:
    """Show the models, and the structures that each draws."""
    store = models_of(config)
    rows = []
    for name in store.names():
        try:
            model = store.get(name)
            rows.append((name, model.version, model.kind, ", ".join(model.structure_names)))
        except InputError as error:
            rows.append((name, "", "broken", str(error)))
    print_table(("Model", "Version", "Kind", "Structures"), rows)


@app.command("import")
def import_model(
    path: Annotated[
        Path, typer.Argument(help="An nnU-Net v2 folder, with plans.json and fold_N in it.")
    ],
    name: Annotated[
        str | None, typer.Option(help="The name for rules. By default, the data set's.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Put the model's folder here, not in models_dir."),
    ] = None,
    training_images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Its imagesTr, whose headers show the orientation."),
    ] = None,
    orientation: Annotated[
        str | None,
        typer.Option(metavar="LPS", help="Or state it: where the files' voxel axes run towards."),
    ] = None,
    fold: Annotated[
        list[str] | None, typer.Option(metavar="N", help="A fold to use; repeat for several.")
    ] = None,
    checkpoint: Annotated[str, typer.Option(metavar="FILE")] = "checkpoint_final.pth",
    step: Annotated[
        float, typer.Option(min=0.1, max=1, help="Between windows, as a share of their size.")
    ] = 0.5,
    mirroring: Annotated[
        bool, typer.Option(help="Also predict on the mirror images that it was trained with.")
    ] = True,
    drop_sided: Annotated[
        bool,
        typer.Option("--drop-sided", help="Leave out left and right labels that it could swap."),
    ] = False,
    accept_trainer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A custom trainer that changes only the training."),
    ] = None,
) -> None:
    """Convert an nnU-Net v2 model, once, into one that the node runs."""
    from aiace_node.models.store import ModelStore
    from aiace_node.routing.template import template_mistakes

    if not path.is_dir():
        raise InputError(f"{path} is not a folder; if it is an archive, unpack it first")
    out = out or models_dir_of(config)
    name = name or _default_name(path.resolve())
    check_model_name(name)
    if name in ModelStore(out).names():
        raise InputError(f"there is a model {name!r} already; choose another --name")

    from aiace_node.models.nnunet.convert import Choices, import_nnunet

    choices = Choices(
        orientation=orientation,
        training_images=training_images,
        folds=fold or (),
        checkpoint=checkpoint,
        step=step,
        mirroring=mirroring,
        drop_sided=drop_sided,
        accept_trainer=accept_trainer,
    )
    model = import_nnunet(path, out / name, choices)
    print(f"Imported {name}, version {model.version}, as {model.folder}")
    print(f"It draws {', '.join(model.structure_names)}.")
    print(
        f'To use it, put model = "{name}" in a rule, and keep_back = true while you commission it.'
    )
    if any(template_mistakes({}, model.structure_names)):
        print("Some names do not fit a planning system, so list the structures in the rule:")
        print(f'  [structures.ShortName]\n  source = "{max(model.structure_names, key=len)}"')


def _default_name(folder: Path) -> str:
    names = (re.fullmatch(r"Dataset\d+_(.+)", part) for part in reversed(folder.parts))
    name = next((found[1] for found in names if found), folder.name)
    return re.sub(r"[\W_]+", "-", name).strip("-").lower()


for command in (compare, promote, undo):
    app.command()(command)
