"""`rowmill backfill`."""

from typing import Annotated

import typer

from registry.declarations.days import parse_day
from registry.operations import backfills
from registry.operations.backfills import Run
from rowmill.cli.progress import wait_with_progress
from rowmill.cli.session import Json, Name, Timeout, Yes, actor, database
from rowmill.cli.status_view import run_line
from rowmill.cli.terminal import confirm, listing, report, say

app = typer.Typer(no_args_is_help=True, help="Replay history through a pipeline.")


def _report(name: str, run: Run, json: bool) -> None:
    report(run, json, lambda _: say(f"{name}: {run_line(run)}"))


@app.command()
def start(
    name: Name,
    first: Annotated[str | None, typer.Option("--from", metavar="DAY", help="The first UTC day.")] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="DAY", help="The last UTC day, which is included.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row.")] = False,
    stale: Annotated[bool, typer.Option("--stale", help="Only rows that an earlier declaration wrote.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Ask again even where the same request has an answer.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return when it is done.")] = False,
    timeout: Timeout = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Start a run. Only rows whose request has changed are paid for."""
    if (first is None) != (last is None):
        raise typer.BadParameter("a window needs both --from and --to")
    if everything and (stale or first is not None):
        raise typer.BadParameter("means every row, so it takes no window and no --stale", param_hint="--all")
    if not (everything or stale or first is not None):
        raise typer.BadParameter("say which rows: --from DAY --to DAY, --all or --stale")
    days = None if first is None or last is None else (parse_day(first), parse_day(last))
    with database() as db:
        if force:
            confirm("--force pays for every row again. Go on?", yes)
        run = backfills.start(db, actor(), name, days, stale=stale, force=force)
        if wait:
            wait_with_progress(db, name, timeout)
            run = next(later for later in backfills.recent(db, name) if later.id == run.id)
    _report(name, run, json)


@app.command("list")
def list_(
    name: Name,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The newest runs to show.")] = 20,
    json: Json = False,
) -> None:
    """List recent runs, the newest first."""

    def for_people(runs: list[Run]) -> None:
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
            for r in runs
        ]
        listing(headers, rows, "No runs yet.")

    def covers(run: Run) -> str:
        window = f"{run.first_day} to {run.last_day}" if run.first_day else "all"
        return window + ", stale" * run.stale_only + ", forced" * run.force

    with database() as db:
        report(backfills.recent(db, name, limit), json, for_people)


@app.command()
def pause(name: Name, yes: Yes = False, json: Json = False) -> None:
    """Pause the current run. Live rows go on."""
    with database() as db:
        _report(name, backfills.pause(db, actor(), name), json)


@app.command()
def resume(name: Name, yes: Yes = False, json: Json = False) -> None:
    """Resume the paused run."""
    with database() as db:
        _report(name, backfills.resume(db, actor(), name), json)


@app.command()
def cancel(name: Name, yes: Yes = False, json: Json = False) -> None:
    """End the current run for good. What it has written stays."""
    with database() as db:
        confirm("A cancelled run cannot be resumed. Cancel it?", yes)
        _report(name, backfills.cancel(db, actor(), name), json)
