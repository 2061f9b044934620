"""Printing the statuses of pipelines."""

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
            status.name,
            status.health.state.replace("_", " "),
            duration(status.lag_seconds),
            status.queue.computing + status.queue.awaiting_write,
            status.dead_letters,
            status.spend_today.calls,
            format_dollars(status.spend_today.usd),
            status.health.reason or (status.backfill and backfill_line(status.backfill)) or "",
        )
        for status in statuses
    ]
    listing(headers, rows, "There are no pipelines yet; `rowmill apply FILE` adds one.")


def details(status: Status) -> "RenderableType":
    return table(None, _detail_rows(status))


def _detail_rows(status: Status) -> Iterator[tuple[str, str]]:
    queue, spend, schedule, progress = status.queue, status.spend_today, status.schedule, status.progress
    health = status.health
    yield (
        "Pipeline",
        f"{status.name}, generation {cell(status.generation)}, {'enabled' if status.enabled else 'disabled'}",
    )
    yield "Status", health.state.replace("_", " ") + (f": {health.reason}" if health.reason else "")
    if status.served_model:
        yield "Model", status.served_model
    if breaker := status.breaker:
        yield "Breaker", f"open for {duration(breaker.age_seconds)}; a probe may lift it at {cell(breaker.lifts_at)}"
    yield from ((notice.title, notice.message) for notice in status.notices)
    if run := status.last_run:
        yield "Last run", f"{run.id}, {run.state.replace('_', ' ')}; {status.queued_runs:,} queued"
    if status.backfill:
        yield "Backfill", backfill_line(status.backfill)
    if schedule.cron:
        firings = f"last {cell(schedule.last_run_at)}, next {cell(schedule.next_run_at)}"
        yield "Schedule", f"{schedule.cron} ({schedule.timezone}); {firings}"
    written = f"{progress.rows_written:,} rows written, the last at {cell(progress.last_write_at)}"
    yield "Progress", f"{progress.state.replace('_', ' ')}, lag {duration(status.lag_seconds)}; {written}"
    position = f"log at {status.position.cursor}; drained at {cell(status.position.drained_at)}"
    yield "State", f"data up to {cell(progress.data_up_to)}; {position}"
    if (cursor := status.position).compared_at:
        yield "Cursor", f"at {cell(cursor.version)} {cell(cursor.identity)}; compared at {cell(cursor.compared_at)}"
    unscanned = f"{queue.unscanned_changes:,} changes not scanned"
    yield "Queue", f"{queue.computing:,} computing, {queue.awaiting_write:,} awaiting write, {unscanned}"
    if groups := status.groups:
        states = f"{groups.ready:,} ready, {groups.waiting:,} waiting for a condition, {groups.at_cap:,} at the ceiling"
        yield "Groups", f"{groups.pending:,} pending: {states}"
    stages = ", ".join(f"{count:,} at {stage}" for stage, count in status.dead_letters_by_stage.items())
    yield "Dead letters", f"{status.dead_letters:,}" + (f" ({stages})" if stages else "")
    calls = f"{spend.calls:,} calls ({spend.failed_calls:,} failed)"
    yield "Spend today", f"{calls}, {spend.tokens:,} tokens, {format_dollars(spend.usd)}"
    if status.budgets:
        yield "Budget", "\n".join(map(_budget_line, status.budgets))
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


def backfill_line(backfill: BackfillReport) -> str:
    name = "backfill" if backfill.kind == "requested" else backfill.kind.replace("_", " ")
    parts = [f"{name} {backfill.id} is {backfill.state}" + (f" ({backfill.reason})" if backfill.reason else "")]
    parts.append(
        f"{backfill.rows_done:,}"
        + (f" of {backfill.rows_total:,} rows" if backfill.rows_total is not None else " rows")
    )
    if backfill.batches_out:
        parts.append(f"{backfill.batches_out:,} batches out")
    if backfill.rows_per_second and backfill.seconds_left:
        parts.append(f"{backfill.rows_per_second:,.1f} rows/s, {duration(backfill.seconds_left)} left")
    return ", ".join(parts)
