"""`aiace-node rules`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aiace_node.cli.options import OptionalConfig, optional_settings
from aiace_node.cli.tables import print_table
from aiace_node.errors import InputError
from aiace_node.resources import bundled

if TYPE_CHECKING:
    from aiace_node.routing.rules import Rule

app = typer.Typer(no_args_is_help=True, help="List the routing rules, and try them on a scan.")


@app.command("list")
def list_rules(config: OptionalConfig = None) -> None:
    """List the rules in the order in which they are tried."""
    rules, _ = _load(config)
    print_table(("Order", "Rule", "Does"), ((r.order, r.name, r.summary) for r in rules))


@app.command("test")
def try_rules(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of DICOM files.")],
    config: OptionalConfig = None,
    calling_ae: Annotated[str, typer.Option(help="As if sent by this AE title.")] = "",
    called_ae: Annotated[str, typer.Option(help="As if sent to it; by default the node's.")] = "",
) -> None:
    """Say which rule matches each CT series in DIR, and why the others do not."""
    from aiace_node.dicom.folder import scan_folder
    from aiace_node.dicom.series import check_series
    from aiace_node.routing.matching import route

    rules, own_ae = _load(config)
    if not (found := scan_folder(folder)):
        raise InputError(f"{folder} holds no CT images")
    for uid, files in found.items():
        path, header = files[0]
        routing = route(rules, path, calling_ae, called_ae or own_ae)
        print(f'\nSeries {uid} "{header.series_description}", {len(files)} images')
        if rule := routing.rule:
            print(f"  MATCH  {rule.name}: {rule.summary}")
        else:
            print("  No rule matches. The node would keep the series without contouring it.")
        for name, reason in routing.reasons.items():
            print(f"  no     {name}: {reason}")
        uneven = rule is not None and rule.allow_uneven_spacing
        for problem in check_series((file.header for file in files), uneven):
            print(f"  HELD   {problem.reason}")


def _load(config: Path | None) -> tuple[list["Rule"], str]:
    """The rules, and the node's AE title."""
    from aiace_node.models.store import ModelStore
    from aiace_node.routing.rules import load_rules
    from aiace_node.settings import Dicom

    if (settings := optional_settings(config)) is None:
        print("The bundled rules (give --config for your own)")
        return load_rules(bundled("routing_rules")), Dicom().ae_title
    rules = load_rules(settings.rules_dir, settings.destinations, ModelStore(settings.models_dir))
    print(f"The rules in {settings.rules_dir}")
    return rules, settings.dicom.ae_title
