"""Commands that tell a price, or spend a little to learn one."""

from typing import Annotated

import typer

from rowmill.cli.extents import Everything, First, Force, Last, Limit, Stale, window
from rowmill.cli.price_view import estimate_lines, show_trial
from rowmill.cli.session import Json, Name, Yes, actor, database
from rowmill.cli.terminal import confirm, report, say

app = typer.Typer()
answers = typer.Typer(no_args_is_help=True, help="The answers that have been paid for and are kept for reuse.")


@app.command()
def estimate(
    name: Name,
    first: First = None,
    last: Last = None,
    everything: Everything = False,
    stale: Stale = False,
    force: Force = False,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """Price the working version's first load, or a backfill. It calls no model."""
    from registry.operations import estimating

    days = window(first, last, everything, stale)
    with database() as db:
        found = estimating.estimate(
            db, name, days, of="backfill" if everything else None, stale=stale, force=force, limit=limit
        )
    report(found, json, lambda _: say(*estimate_lines(found)))


@app.command("try")
def try_(
    name: Name,
    rows: Annotated[int, typer.Option(min=1, max=1000, help="How many of the newest rows.")] = 10,
    timeout: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Give up after this long.")] = 300,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Ask the model about a few rows with the working version, and compare. The target is not written."""
    from registry.operations.trying import try_rows

    with database() as db:
        report(try_rows(db, actor(), name, rows, timeout), json, show_trial)


@answers.command()
def purge(
    name: Name,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Forget a pipeline's stored answers. Its target keeps its values."""
    from registry.operations.purging import purge_answers

    with database() as db:
        if not dry_run:
            confirm("A rollback or a repeated text will then be paid for again. Go on?", yes)
        count = purge_answers(db, actor(), name, dry_run=dry_run)
    report(
        {"purged": count, "dry_run": dry_run},
        json,
        lambda _: say(f"{name}: {count:,} answers {'would be ' * dry_run}purged"),
    )
