"""Commands about costs: `estimate`, `try` and `answers purge`."""

from typing import Annotated

import typer

from registry.errors import counted
from rowmill.cli.price_view import estimate_lines, show_trial
from rowmill.cli.row_options import (
    Everything,
    First,
    ForceOption,
    Keys,
    Last,
    Limit,
    Random,
    Seed,
    Stale,
    Where,
    rows_of,
)
from rowmill.cli.session import Json, PipelineName, Yes, open_gateway, refuse_nan
from rowmill.cli.terminal import confirm, report, say

app = typer.Typer()
answers = typer.Typer(no_args_is_help=True, help="The answers that have been paid for and are kept for reuse.")


@app.command()
def estimate(
    name: PipelineName,
    first: First = None,
    last: Last = None,
    everything: Everything = False,
    stale: Stale = False,
    force: ForceOption = False,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """Price the working version's first load, or a backfill. It calls no model."""
    from registry.operations import estimating

    rows = rows_of(first, last, everything, stale, force, limit)
    with open_gateway() as gateway:
        expected = gateway.query(estimating.estimate, name, rows)
    report(expected, json, lambda _: say(*estimate_lines(expected)))


@app.command("try")
def try_(
    name: PipelineName,
    rows: Annotated[int, typer.Option(min=1, max=1000, help="How many rows.")] = 10,
    key: Keys = None,
    where: Where = None,
    random: Random = False,
    seed: Seed = 0,
    timeout: Annotated[
        float, typer.Option(min=0, max=600, callback=refuse_nan, metavar="SECONDS", help="Give up after this long.")
    ] = 300,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Ask the model about a few rows with the working version, and compare. The target is not written."""
    from registry.operations.row_choices import RowChoice
    from registry.operations.trying import try_rows

    with open_gateway() as gateway:
        report(gateway.command(try_rows, name, rows, timeout, RowChoice(key, where, random, seed)), json, show_trial)


@answers.command()
def purge(
    name: PipelineName,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Forget a pipeline's stored answers. Its target keeps its values."""
    from registry.operations.purging import purge_answers

    with open_gateway() as gateway:
        if not dry_run:
            confirm("A rollback or a repeated text will then be paid for again. Go on?", yes)
        result = gateway.command(purge_answers, name, dry_run=dry_run)
    report(
        result,
        json,
        lambda _: say(f"{name}: {counted(result.purged, 'answer')} {'would be ' if dry_run else ''}purged"),
    )
