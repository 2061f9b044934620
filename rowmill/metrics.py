"""The fleet's metrics. All are read from PostgreSQL at each scrape, so every replica reports the same."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, TypeVar, get_args

import psycopg
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from registry.db.database import Database
from registry.db.errors import loggable
from registry.errors import RowmillError
from registry.kinds.registered import KINDS
from registry.operations.runtime_status import RuntimeStatus
from registry.operations.status import survey
from registry.operations.status_fields import Status
from registry.providers.pricing import NANO
from registry.queue.outcomes import Stage
from registry.runs.states import RunState
from registry.state import counters, pipelines, processes
from registry.transforms.distillation.report import DistillationReport, Phase

log = logging.getLogger(__name__)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

T = TypeVar("T")

# A pipeline's counters, by their names in `registry.state.counters`.
Totals = Mapping[str, float]
# One number, or a number for each combination of further labels. None leaves the pipeline out of the metric.
Reading = float | dict[tuple[str, ...], float] | None


@dataclass(frozen=True)
class _PipelineMetric(Generic[T]):
    """A metric with the label `pipeline`, which `read` takes from each pipeline's status or totals."""

    name: str
    description: str
    further_labels: Sequence[str]
    read: Callable[[T], Reading]

    def family(self, family_type: type[GaugeMetricFamily | CounterMetricFamily], sources: Mapping[str, T]) -> Metric:
        family = family_type(f"rowmill_{self.name}", self.description, labels=["pipeline", *self.further_labels])
        for pipeline, source in sources.items():
            reading = self.read(source)
            if isinstance(reading, dict):
                for label_values, value in reading.items():
                    family.add_metric([pipeline, *label_values], value)
            elif reading is not None:
                family.add_metric([pipeline], reading)
        return family


def _used_share(status: Status) -> Reading:
    return {(use.scope, use.period, use.unit): use.used / use.limit if use.limit else 1 for use in status.budgets}


def _queue(status: Status) -> Reading:
    return {("computing",): status.queue.computing, ("awaiting_write",): status.queue.awaiting_write}


def _groups(status: Status) -> Reading:
    states = ("ready", "waiting", "at_cap") if status.groups else ()
    return {(state,): getattr(status.groups, state) for state in states}


def _backfill_left(status: Status) -> Reading:
    return (
        (status.backfill.rows_total or 0) - status.backfill.rows_done
        if status.backfill and status.backfill.rows_total
        else 0
    )


_GAUGES: list[_PipelineMetric[Status]] = [
    _PipelineMetric("lag_seconds", "How long the oldest live work has been due.", (), lambda s: s.lag_seconds),
    _PipelineMetric("pipeline_enabled", "Whether the pipeline is enabled.", (), lambda s: s.enabled),
    _PipelineMetric(
        "pipeline_status",
        "1 for the pipeline's runtime status, and 0 for the others.",
        ("status",),
        lambda s: {(status,): status == s.status for status in get_args(RuntimeStatus)},
    ),
    _PipelineMetric("queue_rows", "Rows that are marked and not yet written.", ("state",), _queue),
    _PipelineMetric("rows_in_flight", "Rows that workers hold.", (), lambda s: s.queue.in_flight),
    _PipelineMetric(
        "log_rows", "Changes that are captured and not yet scanned.", (), lambda s: s.queue.unscanned_changes
    ),
    _PipelineMetric(
        "backpressured", "Whether scanning has stopped because the queue is full.", (), lambda s: s.backpressured
    ),
    _PipelineMetric(
        "dead_letters",
        "Rows that failed and await an operator.",
        ("stage",),
        lambda s: {(stage,): s.dead_letters_by_stage.get(stage, 0) for stage in get_args(Stage)},
    ),
    _PipelineMetric(
        "breaker_open_seconds",
        "How long the breaker has been open.",
        (),
        lambda s: s.breaker.age_seconds if s.breaker else 0,
    ),
    _PipelineMetric(
        "budget_used_ratio", "The share of a budget that is spent.", ("scope", "period", "unit"), _used_share
    ),
    _PipelineMetric("groups", "Groups that have changed since they were evaluated.", ("state",), _groups),
    _PipelineMetric("backfill_rows_left", "Rows that the current backfill has yet to do.", (), _backfill_left),
    _PipelineMetric(
        "runs_queued",
        "Runs that wait their turn.",
        (),
        lambda s: s.queued_runs if s.last_run or s.queued_runs else None,
    ),
    _PipelineMetric(
        "run_failures_in_a_row",
        "Runs that have failed since the last good one.",
        (),
        lambda s: s.schedule.consecutive_failures if s.last_run else None,
    ),
    _PipelineMetric(
        "next_firing_timestamp_seconds",
        "When the schedule fires next.",
        (),
        lambda s: s.schedule.next_run_at.timestamp() if s.schedule.next_run_at else None,
    ),
]


def _by_label(names: Mapping[str, str]) -> Callable[[Totals], Reading]:
    """Read a counter for each value of one label. `names` maps the values to the counters' names."""
    return lambda totals: {(label,): totals.get(name, 0) for label, name in names.items()}


_COUNTERS: list[_PipelineMetric[Totals]] = [
    _PipelineMetric("rows_written", "Rows written to the target.", (), lambda t: t.get("rows_written", 0)),
    _PipelineMetric(
        "model_calls",
        "Calls to the model.",
        ("outcome",),
        _by_label({o: f"calls:{o}" for o in get_args(counters.CallOutcome)}),
    ),
    _PipelineMetric(
        "model_tokens",
        "Tokens billed.",
        ("direction",),
        _by_label({"input": "input_tokens", "output": "output_tokens"}),
    ),
    _PipelineMetric("spend_usd", "Dollars billed.", (), lambda t: t.get("nanodollars", 0) / NANO),
    _PipelineMetric(
        "calls_saved", "Rows written from an answer that was paid for already.", (), lambda t: t.get("calls_saved", 0)
    ),
    _PipelineMetric(
        "rows_failed",
        "Rows that became dead letters.",
        ("stage",),
        _by_label({s: f"dead_letters:{s}" for s in get_args(Stage)}),
    ),
]

_ENDED_STATES = [state for state in get_args(RunState) if state not in ("queued", "running")]
_RUN_COUNTERS: list[_PipelineMetric[Totals]] = [
    _PipelineMetric("runs", "Runs that have ended.", ("state",), _by_label({s: f"runs:{s}" for s in _ENDED_STATES})),
    _PipelineMetric("run_seconds", "The time that ended runs took.", (), lambda t: t.get("run_seconds", 0)),
]

_DISTILLATION_GAUGES: list[_PipelineMetric[DistillationReport]] = [
    _PipelineMetric(
        "distillation_phase",
        "1 for the phase of distillation, and 0 for the others.",
        ("phase",),
        lambda d: {(phase,): phase == d.phase for phase in get_args(Phase)},
    ),
    _PipelineMetric("distillation_tolerance_ratio", "The share of rows that may differ.", (), lambda d: d.tolerance),
    _PipelineMetric("student_rows_ratio", "The student's share of the rows written.", (), lambda d: d.student_share),
    _PipelineMetric("student_agreement_ratio", "The audited agreement with the model.", (), lambda d: d.agreement),
    _PipelineMetric(
        "student_agreement_bound_ratio", "The least agreement, with 95% confidence.", (), lambda d: d.agreement_bound
    ),
    # These two are no counters, since they fall when rows are redone.
    _PipelineMetric("student_saved_calls", "The most calls that students have saved.", (), lambda d: d.calls_saved),
    _PipelineMetric("student_saved_usd", "The most dollars that students have saved.", (), lambda d: d.usd_saved),
]
_DISTILLATION_COUNTERS: list[_PipelineMetric[DistillationReport]] = [
    _PipelineMetric(
        "distilled_rows",
        "Rows written since distill was declared.",
        ("answered_by",),
        lambda d: {("student",): d.student_rows, ("model",): d.model_rows},
    ),
    _PipelineMetric(
        "student_rows_redone", "A student's rows that were redone after drift.", (), lambda d: d.redone_rows
    ),
    _PipelineMetric("student_stand_downs", "Times that a student has stood down.", (), lambda d: d.stand_downs),
]


class FleetCollector(Collector):
    """Collects the whole fleet's metrics. If PostgreSQL cannot be read, it reports only `rowmill_up 0`."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def collect(self) -> Iterable[Metric]:
        try:
            families = list(self._read_families())
        except (psycopg.Error, RowmillError) as error:
            log.warning("scrape failed", extra={"error": loggable(error)})
            families = []
        return [_fleet_gauge("up", "Whether the registry could be read.", bool(families)), *families]

    def _read_families(self) -> Iterator[Metric]:
        with self._db.transaction() as tx:
            stored = pipelines.every(tx)
            statuses = survey(tx, self._db.settings, stored)
            totals = counters.read(tx, [pipeline.id for pipeline in stored])
            fleet_processes = processes.processes(tx)

        status_by_name = {status.name: status for status in statuses}
        for gauge in _GAUGES:
            yield gauge.family(GaugeMetricFamily, status_by_name)

        totals_by_name = {pipeline.name: totals[pipeline.id] for pipeline in stored}
        for counter in _COUNTERS:
            yield counter.family(CounterMetricFamily, totals_by_name)

        with_runs = {pipeline.name: totals[pipeline.id] for pipeline in stored if KINDS[pipeline.kind].has_runs}
        for counter in _RUN_COUNTERS:
            yield counter.family(CounterMetricFamily, with_runs)

        distilled = {status.name: status.distillation for status in statuses if status.distillation}
        yield from (metric.family(GaugeMetricFamily, distilled) for metric in _DISTILLATION_GAUGES)
        yield from (metric.family(CounterMetricFamily, distilled) for metric in _DISTILLATION_COUNTERS)

        with_calls = [pipeline for pipeline in stored if pipeline.plan and pipeline.plan.recipe.costs_money]
        yield _call_latencies({pipeline.name: totals[pipeline.id] for pipeline in with_calls})
        yield from _process_gauges(fleet_processes)


def exposition(db: Database) -> str:
    """Return one scrape in Prometheus' text format."""
    return generate_latest(FleetCollector(db)).decode()


def _call_latencies(totals_by_name: Mapping[str, Totals]) -> Metric:
    family = HistogramMetricFamily("rowmill_model_call_seconds", "How long calls take.", labels=["pipeline"])
    bounds = [str(bound).replace("inf", "+Inf") for bound in counters.LATENCY_BOUNDS]
    for name, totals in totals_by_name.items():
        counts = accumulate(totals.get(bucket, 0) for bucket in counters.LATENCY_BUCKETS)
        family.add_metric([name], list(zip(bounds, counts, strict=True)), totals.get("call_seconds", 0))
    return family


def _process_gauges(fleet_processes: Sequence[processes.Process]) -> Iterator[Metric]:
    healthy = [process for process in fleet_processes if process.alive and not process.trouble]
    # Workers that only train must not hide that no row is being processed.
    workers = sum(process.role == "worker" and "default" in process.queues for process in healthy)
    ticks = [process.seen_at.timestamp() for process in fleet_processes if process.role == "beat"]
    yield _fleet_gauge("workers", "Worker processes that make progress.", workers)
    yield _fleet_gauge("beats", "Beats that make progress.", sum(process.role == "beat" for process in healthy))
    yield _fleet_gauge("beat_last_tick_timestamp_seconds", "When a beat last ticked.", max(ticks, default=0))


def _fleet_gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"rowmill_{name}", description, value=value)
