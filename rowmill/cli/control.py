"""Commands that start, stop and wait for a pipeline."""

from typing import TYPE_CHECKING, Annotated

import typer

from registry import fleet
from registry.database import Database
from registry.operations.condition import fleet_trouble
from registry.operations.status import status
from rowmill.cli.extents import Batch, MaxUsd
from rowmill.cli.price_view import estimate_lines, foresee
from rowmill.cli.progress import wait_with_progress
from rowmill.cli.session import Adopt, Json, Name, Timeout, Yes, actor, database
from rowmill.cli.terminal import report, say

if TYPE_CHECKING:
    from registry.operations.control import Switched

app = typer.Typer()


def _report(switched: "Switched", json: bool, if_changed: str, if_not: str) -> None:
    headline = f"{switched.name}: {if_changed if switched.changed else if_not}"
    report(switched, json, lambda _: say(headline, *(f"  {note}" for note in switched.notes)))


def _fleet_trouble(db: Database) -> str | None:
    with db.transaction() as tx:
        return fleet_trouble(fleet.processes(tx))


@app.command()
def enable(
    name: Name,
    from_now: Annotated[bool, typer.Option("--from-now", help="Skip the rows that exist already.")] = False,
    adopt: Adopt = False,
    batch: Batch = False,
    max_usd: MaxUsd = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Start a pipeline: load the existing rows, and follow every change."""
    from registry.operations import control
    from registry.operations.estimating import estimate

    with database() as db:
        if not from_now and not status(db, name).enabled:
            foresee(
                lambda: estimate(db, name, of="first_load", deployed=True),
                estimate_lines,
                lambda found: found.calls > 0,
                json=json,
                yes=yes,
            )
        switched = control.enable(db, actor(), name, from_now=from_now, adopt=adopt, batch=batch, max_usd=max_usd)
        switched.notes.extend(filter(None, [_fleet_trouble(db)]))
    _report(switched, json, "enabled", "already enabled")


@app.command()
def disable(name: Name, yes: Yes = False, json: Json = False) -> None:
    """Stop a pipeline. Its queued work is kept, and changes are still captured."""
    from registry.operations import control

    with database() as db:
        _report(control.disable(db, actor(), name), json, "disabled", "already disabled")


@app.command()
def resume(name: Name, yes: Yes = False, json: Json = False) -> None:
    """Lift the breaker's pause now, or let a restored copy run in this environment."""
    from registry.operations import control

    with database() as db:
        _report(control.resume(db, actor(), name), json, "resumed", "not paused")


@app.command()
def scan(
    name: Name,
    wait: Annotated[bool, typer.Option(help="Return when it is done, or at once.")] = True,
    timeout: Timeout = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Process what has arrived, once, even while disabled."""
    from registry.operations import control

    with database() as db:
        switched = control.scan(db, actor(), name)
        trouble = _fleet_trouble(db)
        switched.notes.extend(filter(None, [trouble]))
        if waits := wait and not trouble:
            wait_with_progress(db, name, timeout, after_scan=True)
    _report(switched, json, "scanned" if waits else "scan queued", "")


@app.command("wait")
def wait_(name: Name, timeout: Timeout = None, json: Json = False) -> None:
    """Return once every earlier change is written or a dead letter."""
    with database() as db:
        wait_with_progress(db, name, timeout)
        found = status(db, name)
    letters = f", with {found.dead_letters:,} dead letters; see `rowmill dlq list {name}`" * bool(found.dead_letters)
    report(found, json, lambda _: say(f"{name}: up to date{letters}"))
