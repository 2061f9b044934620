"""A status, for people."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from registry.operations.backfills import BackfillReport
from registry.operations.status import BudgetUse, Status
from registry.providers.pricing import format_dollars
from rowmill.cli.terminal import cell, listing, table
from rowmill.phrases import duration

if TYPE_CHECKING:
    from rich.console import RenderableType


def overview(statuses: list[Status]) -> None:
    headers = ["name", "status", "lag", "queued", "dead letters", "calls today", "spent today", "note"]
    rows = [
        (
            found.name,
            found.status.replace("_", " "),
            duration(found.lag_seconds),
            found.queue.computing + found.queue.awaiting_write,
            found.dead_letters,
            found.spend_today.calls,
            format_dollars(found.spend_today.usd),
            found.reason or (found.backfill and backfill_line(found.backfill)) or "",
        )
        for found in statuses
    ]
    listing(headers, rows, "There are no pipelines yet; `rowmill apply FILE` adds one.")


def details(found: Status) -> "RenderableType":
    return table(None, _detail_rows(found))


def _detail_rows(found: Status) -> Iterator[tuple[str, str]]:
    queue, spend, schedule, progress = found.queue, found.spend_today, found.schedule, found.progress
    yield "Pipeline", f"{found.name}, generation {cell(found.generation)}, {'enabled' if found.enabled else 'disabled'}"
    yield "Status", found.status.replace("_", " ") + (f": {found.reason}" if found.reason else "")
    if breaker := found.breaker:
        yield "Breaker", f"open for {duration(breaker.age_seconds)}; a probe may lift it at {cell(breaker.lifts_at)}"
    yield from ((notice.title, notice.message) for notice in found.notices)
    if run := found.last_run:
        yield "Last run", f"{run.id}, {run.state.replace('_', ' ')}; {found.queued_runs:,} queued"
    if found.backfill:
        yield "Backfill", backfill_line(found.backfill)
    if schedule.cron:
        firings = f"last {cell(schedule.last_run_at)}, next {cell(schedule.next_run_at)}"
        yield "Schedule", f"{schedule.cron} ({schedule.timezone}); {firings}"
    written = f"{progress.rows_written:,} rows written, the last at {cell(progress.last_write_at)}"
    yield "Progress", f"{progress.state.replace('_', ' ')}, lag {duration(found.lag_seconds)}; {written}"
    position = f"log at {found.position.cursor}; drained at {cell(found.position.drained_at)}"
    yield "State", f"data up to {cell(progress.data_up_to)}; {position}"
    if (cursor := found.position).compared_at:
        yield "Cursor", f"at {cell(cursor.version)} {cell(cursor.identity)}; compared at {cell(cursor.compared_at)}"
    unscanned = f"{queue.unscanned_changes:,} changes not scanned"
    yield "Queue", f"{queue.computing:,} computing, {queue.awaiting_write:,} awaiting write, {unscanned}"
    if groups := found.groups:
        states = f"{groups.ready:,} ready, {groups.waiting:,} waiting for a condition, {groups.at_cap:,} at the ceiling"
        yield "Groups", f"{groups.pending:,} pending: {states}"
    stages = ", ".join(f"{count:,} at {stage}" for stage, count in found.dead_letters_by_stage.items())
    yield "Dead letters", f"{found.dead_letters:,}" + (f" ({stages})" if stages else "")
    calls = f"{spend.calls:,} calls ({spend.failed_calls:,} failed)"
    yield "Spend today", f"{calls}, {spend.tokens:,} tokens, {format_dollars(spend.usd)}"
    if found.budgets:
        yield "Budget", "\n".join(map(_budget_line, found.budgets))
    if schedule.last_error:
        when = f"at {cell(schedule.last_error_at)}; {schedule.consecutive_failures:,} since the last write"
        yield "Last error", f"{schedule.last_error} ({when})"


def _budget_line(use: BudgetUse) -> str:
    amounts = (
        f"{format_dollars(use.used)} of {format_dollars(use.limit)}"
        if use.unit == "usd"
        else f"{use.used:,} of {use.limit:,} {use.unit}"
    )
    return f"{amounts} {'today' if use.period == 'day' else 'this month'}, for the {use.scope}"


def backfill_line(run: BackfillReport) -> str:
    name = "backfill" if run.kind == "requested" else run.kind.replace("_", " ")
    parts = [f"{name} {run.id} is {run.state}" + (f" ({run.reason})" if run.reason else "")]
    parts.append(f"{run.rows_done:,}" + (f" of {run.rows_total:,} rows" if run.rows_total is not None else " rows"))
    if run.batches_out:
        parts.append(f"{run.batches_out:,} batches out")
    if run.rows_per_second and run.seconds_left:
        parts.append(f"{run.rows_per_second:,.1f} rows/s, {duration(run.seconds_left)} left")
    return ", ".join(parts)
