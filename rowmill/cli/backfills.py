"""`rowmill backfill`."""

from typing import Annotated

import typer

from registry.operations import backfills
from registry.operations.backfills import BackfillReport
from rowmill.cli.price_view import confirm_estimate
from rowmill.cli.progress import wait_with_progress
from rowmill.cli.row_options import BatchOption, Everything, First, ForceOption, Last, Limit, MaxUsd, Stale, rows_of
from rowmill.cli.session import Json, PipelineName, Timeout, Yes, open_gateway
from rowmill.cli.status_view import backfill_line
from rowmill.cli.terminal import confirm, listing, report, say

app = typer.Typer(no_args_is_help=True, help="Replay history through a pipeline.")


def _report(name: str, backfill: BackfillReport, json: bool) -> None:
    report(backfill, json, lambda _: say(f"{name}: {backfill_line(backfill)}"))


@app.command()
def start(
    name: PipelineName,
    first: First = None,
    last: Last = None,
    everything: Everything = False,
    stale: Stale = False,
    force: ForceOption = False,
    limit: Limit = None,
    max_usd: MaxUsd = None,
    batch: BatchOption = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return when it is done.")] = False,
    timeout: Timeout = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Start a backfill. Only rows whose request has changed are paid for."""
    from registry.operations.estimating import estimate

    rows = rows_of(first, last, everything, stale, force, limit)
    rows.require_choice()
    with open_gateway() as gateway:
        generation = confirm_estimate(lambda: gateway.query(estimate, name, rows, deployed=True), json=json, yes=yes)
        backfill = gateway.command(backfills.start, name, rows, max_usd=max_usd, batch=batch, generation=generation)
        if wait:
            wait_with_progress(gateway, name, timeout)
            backfill = gateway.query(backfills.recent, name, 1, backfill.id + 1)[0]
    _report(name, backfill, json)
    if wait and backfill.state not in ("done", "queued"):
        raise typer.Exit(1)


@app.command("list")
def list_(
    name: PipelineName,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The newest backfills to show.")] = 20,
    json: Json = False,
) -> None:
    """List recent backfills, the newest first."""

    def for_people(backfill_reports: list[BackfillReport]) -> None:
        headers = ["run", "kind", "rows", "state", "done", "total", "dead letters", "started", "finished", "note"]
        rows = [
            (
                str(r.id),
                r.kind,
                covers(r),
                r.state,
                r.rows_done,
                r.rows_total,
                r.dead_letters,
                r.started_at,
                r.finished_at,
                r.reason or "",
            )
            for r in backfill_reports
        ]
        listing(headers, rows, "No backfills yet.")

    def covers(backfill: BackfillReport) -> str:
        days = f"{backfill.first_day} to {backfill.last_day}" if backfill.first_day else "all"
        limit = f", at most {backfill.limit:,}" if backfill.limit else ""
        return (
            days
            + (", stale" if backfill.stale_only else "")
            + limit
            + (", forced" if backfill.force else "")
            + (", by batch" if backfill.by_batch else "")
        )

    with open_gateway() as gateway:
        report(gateway.query(backfills.recent, name, limit), json, for_people)


@app.command()
def pause(name: PipelineName, yes: Yes = False, json: Json = False) -> None:
    """Pause the current backfill. Live rows are still processed."""
    with open_gateway() as gateway:
        _report(name, gateway.command(backfills.pause, name), json)


@app.command()
def resume(name: PipelineName, max_usd: MaxUsd = None, yes: Yes = False, json: Json = False) -> None:
    """Resume the paused backfill. --max-usd replaces its limit on total spending."""
    with open_gateway() as gateway:
        _report(name, gateway.command(backfills.resume, name, max_usd=max_usd), json)


@app.command()
def cancel(name: PipelineName, yes: Yes = False, json: Json = False) -> None:
    """Cancel the current backfill permanently. The rows that it has written stay."""
    with open_gateway() as gateway:
        confirm("A cancelled backfill cannot be resumed. Cancel it?", yes)
        _report(name, gateway.command(backfills.cancel, name), json)
