"""What most commands share: common arguments, the gateway to the operations, and the actor's name."""

import getpass
import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from registry.db.database import Database
from registry.settings.loading import load_settings
from registry.state.access import Principal
from registry.state.installation import require_current
from rowmill.gateway.gateway import DirectGateway, Gateway


def refuse_nan(number: float | None) -> float | None:
    """The callback of every option that takes a fraction. NaN would pass the option's `min` and `max`."""
    if number is not None and math.isnan(number):
        raise typer.BadParameter("should be a number")
    return number


PipelineName = Annotated[str, typer.Argument(metavar="NAME", help="The pipeline.")]
AnyName = Annotated[str | None, typer.Argument(metavar="[NAME]", help="One pipeline, instead of all.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Timeout = Annotated[
    float | None, typer.Option(min=0, callback=refuse_nan, metavar="SECONDS", help="Give up waiting after this long.")
]
Adopt = Annotated[bool, typer.Option("--adopt", help="Overwrite the outputs of rows that Rowmill did not write.")]
Vars = Annotated[Path | None, typer.Option("--vars", metavar="FILE", help="Values for ${NAME}, in YAML or JSON.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A value for {{ run.NAME }}.")]


def values_of(settings: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in settings or ()):
        raise typer.BadParameter("should be NAME=VALUE", param_hint="--set")
    return {
        name.strip().removeprefix("run."): value for name, _, value in (pair.partition("=") for pair in settings or ())
    }


@contextmanager
def database() -> Iterator[Database]:
    with Database(load_settings()) as db:
        require_current(db)
        yield db


def is_remote() -> bool:
    return bool(os.environ.get("ROWMILL_URL"))


@contextmanager
def open_gateway() -> Iterator[Gateway]:
    """Open a gateway: through the API if ROWMILL_URL is set, and otherwise on the database.

    A user who has the database's login gets the role admin.
    """
    if is_remote():
        from rowmill.gateway.remote import RemoteGateway

        remote = RemoteGateway()
        with remote.transport:
            yield remote
    else:
        with database() as db:
            yield DirectGateway(db, Principal(actor(), "admin"))


def actor() -> str:
    """Return the name under which the audit trail records this user."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
