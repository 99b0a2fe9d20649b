"""`aiace-node token`: who may use the API and the browser app."""

import sys
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from aiace_node.cli.options import DEFAULT_CONFIG, Config, store_of
from aiace_node.cli.tables import print_table

app = typer.Typer(no_args_is_help=True, help="Create, list and revoke access tokens.")

Name = Annotated[str, typer.Argument(help="The person or plugin; edits are recorded under it.")]


class Role(StrEnum):
    editor = "editor"
    administrator = "administrator"


@app.command()
def create(
    name: Name,
    role: Annotated[
        Role, typer.Option(help="Administrators may also retry, release and discard.")
    ] = Role.editor,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long it lasts.")] = 365,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Print a new token. It is stored hashed, so it cannot be shown again."""
    from aiace_node.store.tokens import create_token

    print(create_token(store_of(config), name, role.value, days))


@app.command("list")
def list_(config: Config = DEFAULT_CONFIG) -> None:
    """List the tokens, without their secrets."""

    from aiace_node.store.tokens import list_tokens

    rows = []
    for token in list_tokens(store_of(config)):
        expired = token.expires_at <= datetime.now(UTC)
        state = "revoked" if token.revoked_at else "expired" if expired else "active"
        dates = [f"{time.astimezone():%Y-%m-%d}" for time in (token.created_at, token.expires_at)]
        rows.append((token.id, token.name, token.role, *dates, state))
    print_table(("Id", "Name", "Role", "Created", "Expires", "State"), rows)


@app.command()
def revoke(
    name: Name,
    token_id: Annotated[
        int | None, typer.Option("--id", help="Only this one of the name's tokens.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """End a name's tokens at once, and the browser sessions made from them."""
    from aiace_node.store.tokens import revoke_tokens

    count = revoke_tokens(store_of(config), name, token_id)
    print(f"Revoked {count} token{'s' * (count > 1)} of {name}.", file=sys.stderr)
