"""Printing the statuses of pipelines."""

from collections.abc import Iterator

from registry.errors import counted
from registry.operations.backfills import BackfillReport
from registry.operations.status_fields import BudgetUse, Status
from registry.providers.pricing import format_dollars
from rowmill.cli.terminal import cell, listing, show_facts
from rowmill.phrases import distillation_facts, duration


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


def details(status: Status) -> None:
    show_facts(_detail_rows(status))


def _detail_rows(status: Status) -> Iterator[tuple[str, str]]:
    queue, spend, schedule, progress = status.queue, status.spend_today, status.schedule, status.progress
    health = status.health
    version = f"generation {status.generation}" if status.generation else "not deployed"
    yield "Pipeline", f"{status.name}, {version}, {'enabled' if status.enabled else 'disabled'}"
    yield "Status", health.state.replace("_", " ") + (f": {health.reason}" if health.reason else "")
    if status.served_model:
        yield "Model", status.served_model
    if breaker := status.breaker:
        yield "Breaker", f"open for {duration(breaker.age_seconds)}; the next test call is at {cell(breaker.lifts_at)}"
    yield from ((notice.title, notice.message) for notice in status.notices)
    if run := status.last_run:
        yield "Last run", f"{run.id}, {run.state.replace('_', ' ')}; {status.queued_runs:,} queued"
    if status.backfill:
        yield "Backfill", backfill_line(status.backfill)
    if schedule.cron:
        firings = _known("last {}", schedule.last_run_at), _known("next {}", schedule.next_run_at)
        yield "Schedule", _joined(f"{schedule.cron} ({schedule.timezone})", *firings)
    lag = f", {duration(status.lag_seconds)} behind" if status.lag_seconds else ""
    written = f"{counted(progress.rows_written)} written" + _known(", the last at {}", progress.last_write_at)
    yield "Progress", _joined(progress.state.replace("_", " ") + lag, written)
    if progress.data_up_to:
        yield "Current to", cell(progress.data_up_to)
    if (cursor := status.position).compared_at:
        compared = f"all rows were last compared at {cell(cursor.compared_at)}"
        yield "Cursor", _joined(_known("has read up to {}", cursor.version), compared)
    waiting = [
        queue.computing and f"{queue.computing:,} to compute",
        queue.awaiting_write and f"{queue.awaiting_write:,} awaiting write",
        queue.unscanned_changes and f"{counted(queue.unscanned_changes, 'new change')} to read",
    ]
    yield "Queue", ", ".join(part for part in waiting if part) or "empty"
    if groups := status.groups:
        states = f"{groups.ready:,} ready, {groups.waiting:,} waiting for a condition, {groups.at_cap:,} at the ceiling"
        yield "Groups", f"{groups.pending:,} pending: {states}"
    stages = ", ".join(f"{count:,} at {stage}" for stage, count in status.dead_letters_by_stage.items())
    yield "Dead letters", f"{status.dead_letters:,}" + (f" ({stages})" if stages else "")
    calls = counted(spend.calls, "call") + (f" ({spend.failed_calls:,} failed)" if spend.failed_calls else "")
    yield "Spend today", f"{calls}, {counted(spend.tokens, 'token')}, {format_dollars(spend.usd)}"
    if status.distillation:
        yield from distillation_facts(status.distillation)
    if status.budgets:
        yield "Budget", "\n".join(map(_budget_line, status.budgets))
    if schedule.last_error:
        failures = f"{counted(schedule.consecutive_failures, 'failure')} since the last write"
        when = _joined(_known("at {}", schedule.last_error_at), failures)
        yield "Last error", f"{schedule.last_error} ({when})"


def _known(phrase: str, value: object) -> str:
    """The phrase with the value in it, or nothing if there is no value."""
    return "" if value is None else phrase.format(cell(value))


def _joined(*phrases: str) -> str:
    return "; ".join(filter(None, phrases))


def _budget_line(use: BudgetUse) -> str:
    amounts = (
        f"{format_dollars(use.used)} of {format_dollars(use.limit)}"
        if use.unit == "usd"
        else f"{use.used:,} of {counted(int(use.limit), use.unit.removesuffix('s'))}"
    )
    return f"{amounts} {'today' if use.period == 'day' else 'this month'}, for the {use.scope}"


def backfill_line(backfill: BackfillReport) -> str:
    name = "backfill" if backfill.kind == "requested" else backfill.kind.replace("_", " ")
    parts = [f"{name} {backfill.id} is {backfill.state}" + (f" ({backfill.reason})" if backfill.reason else "")]
    done, total = backfill.rows_done, backfill.rows_total
    parts.append(counted(done) if total is None else f"{done:,} of {counted(total)}")
    if backfill.batches_out:
        parts.append(f"{counted(backfill.batches_out, 'batch')} at the provider")
    if backfill.rows_per_second and backfill.seconds_left:
        parts.append(f"{backfill.rows_per_second:,.1f} rows/s, {duration(backfill.seconds_left)} left")
    return ", ".join(parts)
