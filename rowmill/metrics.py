"""The fleet's metrics. All are read from PostgreSQL at each scrape, so every replica reports the same."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import get_args

import psycopg

from registry.db.database import Database
from registry.db.errors import loggable
from registry.errors import RowmillError
from registry.kinds.registered import KINDS
from registry.operations.runtime_status import RuntimeStatus
from registry.operations.status import Status, survey
from registry.providers.pricing import NANO
from registry.queue.outcomes import Stage
from registry.runs.states import RunState
from registry.state import counters, pipelines
from registry.state import processes as fleet

log = logging.getLogger(__name__)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# One number, or one for each combination of further labels.
Reading = float | dict[tuple[str, ...], float] | None


def _used_share(found: Status) -> Reading:
    return {(use.scope, use.period, use.unit): use.used / use.limit if use.limit else 1 for use in found.budgets}


def _queue(found: Status) -> Reading:
    return {("computing",): found.queue.computing, ("awaiting_write",): found.queue.awaiting_write}


def _groups(found: Status) -> Reading:
    states = ("ready", "waiting", "at_cap") if found.groups else ()
    return {(state,): getattr(found.groups, state) for state in states}


def _backfill_left(found: Status) -> Reading:
    return (
        (found.backfill.rows_total or 0) - found.backfill.rows_done
        if found.backfill and found.backfill.rows_total
        else 0
    )


_GAUGES: list[tuple[str, str, Sequence[str], Callable[[Status], Reading]]] = [
    ("lag_seconds", "How long the oldest live work has been due.", (), lambda s: s.lag_seconds),
    ("pipeline_enabled", "Whether the pipeline is enabled.", (), lambda s: s.enabled),
    (
        "pipeline_status",
        "1 for the pipeline's runtime status, and 0 for the others.",
        ("status",),
        lambda s: {(status,): status == s.status for status in get_args(RuntimeStatus)},
    ),
    ("queue_rows", "Rows that are marked and not yet written.", ("state",), _queue),
    ("rows_in_flight", "Rows that workers hold.", (), lambda s: s.queue.in_flight),
    ("log_rows", "Changes that are captured and not yet scanned.", (), lambda s: s.queue.unscanned_changes),
    ("backpressured", "Whether scanning has stopped because the queue is full.", (), lambda s: s.backpressured),
    (
        "dead_letters",
        "Rows that failed and await an operator.",
        ("stage",),
        lambda s: {(stage,): s.dead_letters_by_stage.get(stage, 0) for stage in get_args(Stage)},
    ),
    (
        "breaker_open_seconds",
        "How long the breaker has been open.",
        (),
        lambda s: s.breaker.age_seconds if s.breaker else 0,
    ),
    ("budget_used_ratio", "The share of a budget that is spent.", ("scope", "period", "unit"), _used_share),
    ("groups", "Groups that have changed since they were evaluated.", ("state",), _groups),
    ("backfill_rows_left", "Rows that the current run has yet to do.", (), _backfill_left),
    ("runs_queued", "Runs that wait their turn.", (), lambda s: s.queued_runs if s.last_run or s.queued_runs else None),
    (
        "run_failures_in_a_row",
        "Runs that have failed since the last good one.",
        (),
        lambda s: s.schedule.consecutive_failures if s.last_run else None,
    ),
    (
        "next_firing_timestamp_seconds",
        "When the schedule fires next.",
        (),
        lambda s: s.schedule.next_run_at.timestamp() if s.schedule.next_run_at else None,
    ),
]


def _by(names: Mapping[str, str]) -> Callable[[Mapping[str, float]], Reading]:
    return lambda totals: {(label,): totals.get(name, 0) for label, name in names.items()}


_COUNTERS: list[tuple[str, str, Sequence[str], Callable[[Mapping[str, float]], Reading]]] = [
    ("rows_written", "Rows written to the target.", (), lambda t: t.get("rows_written", 0)),
    (
        "model_calls",
        "Calls to the model.",
        ("outcome",),
        _by({o: f"calls:{o}" for o in get_args(counters.CallOutcome)}),
    ),
    ("model_tokens", "Tokens billed.", ("direction",), _by({"input": "input_tokens", "output": "output_tokens"})),
    ("spend_usd", "Dollars billed.", (), lambda t: t.get("nanodollars", 0) / NANO),
    ("calls_saved", "Rows written from an answer that was paid for already.", (), lambda t: t.get("calls_saved", 0)),
    (
        "rows_failed",
        "Rows that became dead letters.",
        ("stage",),
        _by({s: f"dead_letters:{s}" for s in get_args(Stage)}),
    ),
]


def exposition(db: Database) -> str:
    """Prometheus' text format. prometheus-client would take a quarter of a second over the series of 500 pipelines."""
    try:
        lines = list(_read(db))
    except (psycopg.Error, RowmillError) as error:
        log.warning("scrape failed", extra={"error": loggable(error)})
        lines = []
    return "".join([_single("up", "Whether the registry could be read.", bool(lines)), *lines])


def _read(db: Database) -> Iterator[str]:
    with db.transaction() as tx:
        every = pipelines.every(tx)
        statuses = survey(tx, db.settings, every)
        by_id = counters.read(tx, [pipeline.id for pipeline in every])
        processes = fleet.processes(tx)
    totals = {pipeline.name: by_id[pipeline.id] for pipeline in every}

    for name, text, labels, read in _GAUGES:
        yield _heading(name, text, "gauge") + _series(name, labels, {found.name: read(found) for found in statuses})
    for name, text, labels, count in _COUNTERS:
        yield _heading(f"{name}_total", text, "counter")
        yield _series(f"{name}_total", labels, {pipeline: count(total) for pipeline, total in totals.items()})
    yield from _runs({each.name: totals[each.name] for each in every if KINDS[each.kind].has_runs})
    yield from _latencies(
        {each.name: totals[each.name] for each in every if each.plan and each.plan.recipe.costs_money}
    )
    yield from _fleet(processes)


def _heading(name: str, text: str, kind: str) -> str:
    return f"# HELP rowmill_{name} {text}\n# TYPE rowmill_{name} {kind}\n"


def _single(name: str, text: str, value: float) -> str:
    return f"{_heading(name, text, 'gauge')}rowmill_{name} {float(value)}\n"


@cache
def _labelled(labels: Sequence[str], values: tuple[str, ...]) -> str:
    return "".join(f',{label}="{value}"' for label, value in zip(labels, values, strict=True))


def _series(name: str, labels: Sequence[str], readings: Mapping[str, Reading]) -> str:
    """No label needs escaping: each is a pipeline's name or a fixed word."""
    return "".join(
        [
            f'rowmill_{name}{{pipeline="{pipeline}"{_labelled(labels, values)}}} {float(value)}\n'
            for pipeline, reading in readings.items()
            for values, value in (reading.items() if isinstance(reading, dict) else [((), reading)])
            if value is not None
        ]
    )


def _runs(totals: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    by_state = _by({state: f"runs:{state}" for state in get_args(RunState) if state not in ("queued", "running")})
    yield _heading("runs_total", "Runs that have ended.", "counter")
    yield _series("runs_total", ("state",), {pipeline: by_state(total) for pipeline, total in totals.items()})
    yield _heading("run_seconds_total", "How long they took.", "counter")
    yield _series(
        "run_seconds_total", (), {pipeline: total.get("run_seconds", 0) for pipeline, total in totals.items()}
    )


def _latencies(totals: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    name, bounds = "model_call_seconds", [(str(bound).replace("inf", "+Inf"),) for bound in counters.LATENCY_BOUNDS]
    yield _heading(name, "How long calls take.", "histogram")
    for pipeline, total in totals.items():
        counts = list(accumulate(total.get(bucket, 0) for bucket in counters.LATENCY_BUCKETS))
        yield _series(f"{name}_bucket", ("le",), {pipeline: dict(zip(bounds, counts, strict=True))})
        yield _series(f"{name}_count", (), {pipeline: counts[-1]}) + _series(
            f"{name}_sum", (), {pipeline: total.get("call_seconds", 0)}
        )


def _fleet(processes: Sequence[fleet.Process]) -> Iterator[str]:
    healthy = [process.role for process in processes if process.alive and not process.trouble]
    ticks = [process.seen_at.timestamp() for process in processes if process.role == "beat"]
    yield _single("workers", "Worker processes that make progress.", healthy.count("worker"))
    yield _single("beats", "Beats that make progress.", healthy.count("beat"))
    yield _single("beat_last_tick_timestamp_seconds", "When a beat last ticked.", max(ticks, default=0))
