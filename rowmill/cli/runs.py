"""`rowmill run` and `rowmill runs`."""

import time
from itertools import islice
from typing import Annotated

import typer
from msgspec import structs

from registry.db.retries import through_outage
from registry.errors import Forbidden, RowmillError, counted
from registry.languages.days import parse_day
from registry.operations import running
from registry.operations.arguments import MAX_ID
from registry.operations.overview import overview
from registry.operations.running import OffendingRows, RunDetails, RunFilter
from registry.plans.workflow import WorkflowKind
from registry.runs.runs import Run
from registry.runs.states import RunState
from registry.runs.steps import BROKEN_RULES
from rowmill.cli.row_options import First, Last
from rowmill.cli.session import AnyName, Json, PipelineName, Set, Timeout, Yes, open_gateway, values_of
from rowmill.cli.terminal import listing, report, say, tell
from rowmill.gateway.gateway import Gateway
from rowmill.phrases import duration

start = typer.Typer()
app = typer.Typer(no_args_is_help=True, help="List, show and cancel the runs of SQL pipelines and jobs.")

RunId = Annotated[int, typer.Argument(metavar="ID", min=1, max=MAX_ID, help="The run.")]


def _headline(run: Run) -> str:
    took = f" in {duration(run.seconds)}" if run.seconds is not None and run.finished_at else ""
    noun = "dry run" if run.dry_run else "run"
    part = f" of {', '.join(run.tables)}" if run.tables else ""
    state = run.state.replace("with_warnings", "succeeded with warnings")
    verb = "" if run.finished_at and run.state != "gated" else "is "
    return f"{run.pipeline}: {noun} {run.id}{part} {verb}{state}{took}" + (f": {run.message}" if run.message else "")


def _show(run: RunDetails, *, with_log: bool = True) -> None:
    say(_headline(run))
    rows = [
        (
            step.name,
            step.type,
            step.state,
            None if step.seconds is None else duration(step.seconds),
            *map(step.figures.get, ("rows_read", "rows_to_write" if run.dry_run else "rows_written")),
            step.figures.get("rows_to_remove" if run.dry_run else "rows_removed"),
            step.message or "",
        )
        for step in run.steps
    ]
    if rows:
        changes = ["to write", "to remove"] if run.dry_run else ["written", "removed"]
        listing(["step", "type", "state", "took", "rows read", *changes, "note"], rows, "")
    say(*(f"{step.name}: {line}" for step in run.steps for line in step.log if with_log))


def _show_offending_rows(found: list[OffendingRows]) -> None:
    for broken in found:
        if broken.rows:
            say("", f"{broken.step}: {broken.fault}, such as:")
            listing(broken.columns, [["NULL" if v is None else v for v in row] for row in broken.rows], "")


def _report(gateway: Gateway, run: RunDetails, json: bool, *, with_log: bool) -> None:
    """Print a run, and the rows that broke its rules if this user may read rows."""
    found = []
    if any(step.figures.get(BROKEN_RULES) for step in run.steps):
        try:
            found = gateway.query(running.offending_rows, run.id)
        except Forbidden:
            tell(f"a reviewer or an admin can see the offending rows with `rowmill runs rows {run.id}`")

    def for_people(_: object) -> None:
        _show(run, with_log=with_log)
        _show_offending_rows(found)

    report(structs.asdict(run) | ({"offending_rows": found} if found else {}), json, for_people)


def _await(gateway: Gateway, run_id: int, timeout: float | None) -> RunDetails:
    began = told_at = time.monotonic()

    def poll() -> RunDetails:
        nonlocal told_at
        run = gateway.query(running.show, run_id)
        if not run.finished_at and time.monotonic() - told_at > 5:
            told_at = time.monotonic()
            steps = [
                f"{step.name}: {step.message}" if step.message else step.name
                for step in run.steps
                if step.state == "running" or (step.state == "queued" and step.message)
            ]
            tell(f"{_headline(run)}: {gateway.query(overview).trouble or ', '.join(steps) or 'waiting for its turn'}")
        return run

    def check_timeout() -> None:
        if timeout is not None and time.monotonic() - began >= timeout:
            raise RowmillError(
                f"run {run_id} has not ended within {timeout:g} s; it goes on until `rowmill runs cancel {run_id}`"
            )

    while not (run := through_outage(poll, lambda _: check_timeout())).finished_at:
        check_timeout()
        time.sleep(min(0.5, 0.02 + (time.monotonic() - began) / 200))
    return run


@start.command("run")
def run_(
    name: PipelineName,
    wait: Annotated[bool, typer.Option("--wait", help="Return when it has ended, with 1 if it failed.")] = False,
    settings: Set = None,
    full_refresh: Annotated[
        bool, typer.Option("--full-refresh", help="Rebuild its tables, or forget what a job has seen.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run the working version, write nothing, and wait.")
    ] = False,
    tables: Annotated[
        list[str] | None,
        typer.Option("--table", "--only", metavar="TABLE", help="Build only this table and what depends on it."),
    ] = None,
    timeout: Timeout = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Run a SQL pipeline or a job on the fleet."""
    with open_gateway() as gateway:
        run = gateway.command(
            running.start, name, values=values_of(settings), full_refresh=full_refresh, dry_run=dry_run, tables=tables
        )
        if not (wait or dry_run):
            return report(run, json, lambda _: say(_headline(run)))
        ended = _await(gateway, run.id, timeout)
        _report(gateway, ended, json, with_log=False)
    if ended.state in ("failed", "cancelled"):
        raise RowmillError(_headline(ended))
    return None


@app.command("list")
def list_(
    name: AnyName = None,
    kind: Annotated[WorkflowKind | None, typer.Option(case_sensitive=False)] = None,
    state: Annotated[RunState | None, typer.Option(case_sensitive=False)] = None,
    started_by: Annotated[str | None, typer.Option(metavar="TEXT", help="Text in who or what started it.")] = None,
    first: First = None,
    last: Last = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The newest runs to show.")] = 100,
    json: Json = False,
) -> None:
    """List runs, the newest first."""

    def for_people(runs: list[Run]) -> None:
        rows = [
            (
                str(r.id),
                r.pipeline,
                f"{r.state}, dry" if r.dry_run else r.state,
                r.started_by,
                r.queued_at,
                r.seconds and duration(r.seconds),
                r.rows_written,
                (r.message or "")[:200],
            )
            for r in runs
        ]
        listing(["run", "pipeline", "state", "started by", "queued", "took", "rows written", "note"], rows, "No runs.")

    search = RunFilter(kind, state, started_by, parse_day(first) if first else None, parse_day(last) if last else None)
    with open_gateway() as gateway:
        report(list(islice(gateway.every(running.recent, name, search), limit)), json, for_people)


@app.command()
def show(run_id: RunId, json: Json = False) -> None:
    """Show a run's tables or steps, with their rows and logs."""
    with open_gateway() as gateway:
        _report(gateway, gateway.query(running.show, run_id), json, with_log=True)


@app.command("rows")
def rows_(run_id: RunId, json: Json = False) -> None:
    """Show some of the rows that broke the rules of a run's tables or steps."""

    def for_people(found: list[OffendingRows]) -> None:
        say(f"run {run_id}: {counted(len(found), 'broken rule')} on record")
        _show_offending_rows(found)

    with open_gateway() as gateway:
        report(gateway.query(running.offending_rows, run_id), json, for_people)


@app.command()
def cancel(run_id: RunId, yes: Yes = False, json: Json = False) -> None:
    """Stop a run, and its statement."""
    with open_gateway() as gateway:
        run = gateway.command(running.cancel, run_id)
    report(
        run,
        json,
        lambda _: say(_headline(run) if run.finished_at else f"{run.pipeline}: run {run.id} is being stopped"),
    )
