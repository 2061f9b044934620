"""The fields of a pipeline's status, as the commands, the API and the console show them. `status` fills them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from registry.operations.backfills import BackfillReport
from registry.operations.health import Health
from registry.operations.runtime_status import RuntimeStatus
from registry.queue.outcomes import Stage
from registry.runs.runs import Run
from registry.spend import budgets
from registry.state.pipelines import PauseCause
from registry.transforms.distillation.report import DistillationReport


class Queue(Struct, frozen=True):
    computing: int
    awaiting_write: int
    # The part of `computing` that workers have claimed.
    in_flight: int
    unscanned_changes: int
    # The part of `computing` that waits for its rows to be quiet.
    settling: int
    # The part of `computing` whose last attempt failed, and that will be tried again.
    retrying: int


class Groups(Struct, frozen=True):
    """How many groups have changed since their last evaluation (`pending`), and how many of those are in each state."""

    pending: int
    ready: int
    waiting: int
    at_cap: int


class Spend(Struct, frozen=True):
    calls: int = 0
    tokens: int = 0
    failed_calls: int = 0
    usd: float = 0.0


class BudgetUse(Struct, frozen=True):
    scope: budgets.Scope
    period: budgets.Period
    unit: Literal["calls", "tokens", "usd"]
    used: float
    limit: float


class Breaker(Struct, frozen=True):
    cause: PauseCause
    reason: str
    opened_at: datetime
    age_seconds: float
    # When the next probe is made. The pause ends if that probe succeeds.
    lifts_at: datetime
    # The fallback model that answers meanwhile.
    fallback: str | None


class Firings(Struct, frozen=True):
    cron: str | None
    timezone: str | None
    last_run_at: datetime | None
    next_run_at: datetime | None
    consecutive_failures: int
    last_error: str | None
    last_error_at: datetime | None


class PipelineProgress(Struct, frozen=True):
    # `stopped` means that it is behind, and that nothing works on that.
    state: Literal["up_to_date", "catching_up", "stopped"]
    data_up_to: datetime | None
    caught_up_at: datetime | None
    last_write_at: datetime | None
    rows_written: int


class Position(Struct, frozen=True):
    # The id of the change up to which the log has been scanned.
    cursor: int
    materialized_through: datetime | None
    drained_at: datetime | None
    # For capture by cursor: the last row that is older than every open transaction, and the time of the last full
    # comparison.
    version: str | None
    identity: list[str] | None
    compared_at: datetime | None


class Notice(Struct, frozen=True):
    title: Literal["Waiting for its input", "Waiting for rows to settle", "Rebuild needed", "Distillation"]
    message: str


class Status(Struct, frozen=True):
    name: str
    enabled: bool
    generation: int | None
    working_generation: int
    status: RuntimeStatus
    reason: str | None
    health: Health
    lag_seconds: float
    backpressured: bool
    dead_letters: int
    dead_letters_by_stage: dict[Stage, int]
    queue: Queue
    groups: Groups | None
    spend_today: Spend
    budgets: list[BudgetUse]
    breaker: Breaker | None
    schedule: Firings
    progress: PipelineProgress
    position: Position
    backfill: BackfillReport | None
    # Only SQL pipelines and jobs have runs.
    last_run: Run | None
    queued_runs: int
    # Whether what is deployed has had no run yet. Enabling a SQL pipeline then starts one.
    awaits_first_run: bool
    notices: list[Notice]
    # The version of a trained model that computes its rows.
    served_model: str | None = None
    distillation: DistillationReport | None = None
