"""`rowmill status`. Scripts call it often, so this module imports nothing else."""

import sys
import time
from typing import Annotated

import typer

from registry.db.statements import as_json
from registry.operations import status
from registry.operations.status_fields import Status
from rowmill.cli import status_view
from rowmill.cli.session import AnyName, Json, open_gateway
from rowmill.cli.terminal import report

app = typer.Typer()

_CLEAR_SCREEN = "\x1b[H\x1b[J"


@app.command("status")
def status_(
    name: AnyName = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Refresh each second; with --json, one line each time.")
    ] = False,
    json: Json = False,
) -> None:
    """Show what the fleet is doing with each pipeline, or all about one."""
    with open_gateway() as gateway:
        while True:
            found = gateway.query(status.status, name) if name else list(gateway.every(status.statuses))
            if watch and json:
                print(as_json(found), flush=True)
            else:
                if watch and sys.stdout.isatty():
                    print(_CLEAR_SCREEN, end="")
                report(found, json, _show_status)
            if not watch:
                return
            sys.stdout.flush()
            time.sleep(1)


def _show_status(found: Status | list[Status]) -> None:
    if isinstance(found, list):
        status_view.overview(found)
    else:
        status_view.details(found)
