"""`rowmill token`."""

from typing import Annotated

import typer

from registry.operations import tokens
from registry.state.access import TokenRole
from rowmill.cli.session import Json, Yes, open_gateway
from rowmill.cli.terminal import confirm, listing, report, say

app = typer.Typer(no_args_is_help=True, help="Tokens for the API, the console and the MCP server.")

TokenName = Annotated[str, typer.Argument(metavar="NAME", help="Who holds it. The audit trail shows this.")]


@app.command()
def create(
    name: TokenName,
    role: Annotated[TokenRole, typer.Option(case_sensitive=False, help="What it may do.")] = "viewer",
    json: Json = False,
) -> None:
    """Make a token and print it, this once."""
    with open_gateway() as gateway:
        report(gateway.command(tokens.create, name, role), json, lambda made: say(made.token))


@app.command("list")
def list_(json: Json = False) -> None:
    """List the tokens that have not been revoked."""

    def for_people(found: list[tokens.Token]) -> None:
        rows = [(each.name, each.role, each.created_at, each.created_by, each.last_used_at) for each in found]
        listing(["name", "role", "created", "by", "last used"], rows, "There are no tokens.")

    with open_gateway() as gateway:
        report(gateway.query(tokens.every), json, for_people)


@app.command()
def revoke(name: TokenName, yes: Yes = False, json: Json = False) -> None:
    """End a token, and the sessions that it opened."""
    with open_gateway() as gateway:
        confirm(f"Revoke the token {name}?", yes)
        report(gateway.command(tokens.revoke, name), json, lambda _: say(f"{name}: revoked"))
