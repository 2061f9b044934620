"""What the operations return. Written by `make client`; do not edit."""

from datetime import date, datetime
from typing import Any, Literal

from msgspec import Struct


class Summary(Struct, frozen=True):
    name: str
    kind: str
    trigger: str
    transform: str | None
    enabled: bool
    status: Literal["running", "paused", "held", "stalled", "over_budget", "backpressured", "not_running"]
    health: Literal[
        "running",
        "paused",
        "held",
        "stalled",
        "over_budget",
        "backpressured",
        "not_running",
        "disabled",
        "run_failed",
        "rows_failed",
        "on_fallback",
        "retrying",
        "backfill_paused",
        "stood_down",
    ]
    generation: int | None
    working_generation: int
    source: str | None
    target: str | None
    key: list[str]
    parameters: dict[str, str | None]
    description: str | None
    created_at: datetime
    updated_at: datetime


class Saved(Struct, frozen=True):
    name: str
    generation: int
    change: Literal["created", "changed", "unchanged"]


class Deleted(Struct, frozen=True):
    name: str
    deleted: bool


class Edit(Struct, frozen=True):
    member: str
    before: Any
    after: Any


class SavedVersion(Struct, frozen=True):
    generation: int
    saved_at: datetime
    saved_by: str
    deployed_at: datetime | None
    is_deployed: bool
    edits: list[Edit]
    served_model: str | None


class Applied(Struct, frozen=True):
    name: str
    generation: int
    change: Literal["created", "changed", "unchanged"]
    enabled: bool
    notes: list[str]


class TemplateField(Struct, frozen=True):
    name: str
    meaning: str
    is_required: bool


class JobTemplate(Struct, frozen=True):
    name: str
    title: str
    fields: list[TemplateField]


class Flow(Struct, frozen=True):
    pipeline: str
    reads: list[str]
    writes: list[str]
    starts: list[str]
    writes_back: list[str]


class AuditEntry(Struct, frozen=True):
    id: int
    at: datetime
    actor: str
    pipeline: str | None
    action: str
    details: dict[str, Any]


class TableInfo(Struct, frozen=True):
    name: str
    columns: dict[str, str]
    written_by: str | None


class Sample(Struct, frozen=True):
    name: str
    type: str
    columns: dict[str, str]
    rows: list[list[str | None]]
    is_partial: bool


class FirstDraft(Struct, frozen=True):
    declaration: dict[str, Any]
    notes: list[str]


class Range(Struct, frozen=True):
    low: float
    expected: float
    high: float


class PriceSource(Struct, frozen=True):
    name: str
    as_of: date | None


class Price(Struct, frozen=True):
    rows: int
    calls: int
    input_tokens: Range
    output_tokens: Range
    usd: Range | None
    batch_usd: Range | None
    price_source: PriceSource | None
    is_sampled: bool
    doubts: list[str]


class PipelineDiff(Struct, frozen=True):
    name: str
    change: Literal["created", "changed", "unchanged"]
    edits: list[Edit]
    added: Price
    stale: Price
    removed: int
    new_columns: list[str]
    notes: list[str]
    generation: int | None
    deployed_generation: int | None
    working_generation: int | None


class Diff(Struct, frozen=True):
    pipelines: list[PipelineDiff]
    absent: list[str]
    usd: Range | None


class PreviewColumn(Struct, frozen=True):
    name: str
    role: Literal["grain_key", "input", "output", "key", "measure"]
    type: str
    description: str | None


class Note(Struct, frozen=True):
    severity: Literal["info", "warning"]
    title: str
    message: str


class Preview(Struct, frozen=True):
    name: str
    generation: int
    columns: list[PreviewColumn]
    rows: list[dict[str, Any]]
    notes: list[Note]
    next_firings: list[datetime]
    request: dict[str, Any] | None
    url: str | None
    max_output_tokens: int | None
    statement: str | None
    groups: int | None
    tables: list[Sample] | None


class Recurring(Struct, frozen=True):
    calls_per_day: float
    reevaluations_per_day: float
    usd_per_day: Range | None
    usd_per_month: Range | None
    basis: str


class Saving(Struct, frozen=True):
    tolerance: float
    sent_share: float
    calls: int
    usd: float | None
    usd_saved: float | None


class DistillationForecast(Struct, frozen=True):
    tolerance: float
    is_of_all_rows: bool
    stored_answers: int
    savings: list[Saving]
    reason: str | None


class Estimate(Struct, frozen=True):
    rows: int
    calls: int
    input_tokens: Range
    output_tokens: Range
    usd: Range | None
    batch_usd: Range | None
    price_source: PriceSource | None
    is_sampled: bool
    doubts: list[str]
    name: str
    generation: int
    of: Literal["first_load", "backfill"]
    is_grouped: bool
    is_measured: bool
    seconds: float | None
    limited_by: str | None
    recurring: Recurring | None
    notes: list[str]
    distillation: DistillationForecast | None


class TriedRow(Struct, frozen=True):
    key: Any
    inputs: dict[str, Any]
    stored: dict[str, Any] | None
    tried: dict[str, Any] | None
    changed: list[str]
    was_paid: bool
    error: str | None


class TrialReport(Struct, frozen=True):
    name: str
    generation: int
    rows: list[TriedRow]
    compared: int
    changed: int
    changed_share: float | None
    changed_by_column: dict[str, int]
    failed: int
    paid: int
    usd: float


class Interval(Struct, frozen=True):
    low: float
    high: float


class LabelScore(Struct, frozen=True):
    label: str
    precision: float
    recall: float
    f1: float
    support: int


class Confusion(Struct, frozen=True):
    truth: str
    answer: str
    rows: int
    example_keys: list[Any]


class NumberErrors(Struct, frozen=True):
    mean_absolute: float
    root_mean_squared: float
    r2: float | None


class OutputScore(Struct, frozen=True):
    column: str
    rows: int
    accuracy: float
    interval: Interval
    wrong_keys: list[Any]
    labels: list[LabelScore]
    confusions: list[Confusion]
    errors: NumberErrors | None


class Variant(Struct, frozen=True):
    accuracy: float | None
    interval: Interval | None
    failed: int
    outputs: list[OutputScore]
    usd_per_1000_rows: float | None
    median_seconds: float | None
    name: str
    generation: int | None
    model: str
    price: Price
    usd: float
    result_id: int | None
    meets_minimum: bool | None


class Comparison(Struct, frozen=True):
    first: str
    second: str
    difference: float
    only_first_right: int
    only_second_right: int
    p_value: float
    is_significant: bool


class Evaluation(Struct, frozen=True):
    name: str
    rows: int
    population: int
    variants: list[Variant]
    comparisons: list[Comparison]
    notes: list[str]


class PastEvaluation(Struct, frozen=True):
    accuracy: float | None
    interval: Interval | None
    failed: int
    outputs: list[OutputScore]
    usd_per_1000_rows: float | None
    median_seconds: float | None
    id: int
    generation: int | None
    evaluated_at: datetime
    evaluated_by: str
    name: str
    model: str
    truth: dict[str, str]
    rows: int
    seed: int


class Switched(Struct, frozen=True):
    name: str
    enabled: bool
    changed: bool
    notes: list[str]


class Waited(Struct, frozen=True):
    done: bool
    reason: str | None
    position: str


class Difference(Struct, frozen=True):
    kind: Literal["missing", "extra", "different"]
    key: Any


class Verification(Struct, frozen=True):
    name: str
    differences: int
    missing: int
    extra: int
    different: int
    examples: list[Difference]
    repaired: bool


class Purged(Struct, frozen=True):
    purged: int
    dry_run: bool


class Health(Struct, frozen=True):
    state: Literal[
        "running",
        "paused",
        "held",
        "stalled",
        "over_budget",
        "backpressured",
        "not_running",
        "disabled",
        "run_failed",
        "rows_failed",
        "on_fallback",
        "retrying",
        "backfill_paused",
        "stood_down",
    ]
    level: Literal["good", "off", "warning", "error"]
    reason: str | None


class Queue(Struct, frozen=True):
    computing: int
    awaiting_write: int
    in_flight: int
    unscanned_changes: int
    settling: int
    retrying: int


class Groups(Struct, frozen=True):
    pending: int
    ready: int
    waiting: int
    at_cap: int


class Spend(Struct, frozen=True):
    calls: int
    tokens: int
    failed_calls: int
    usd: float


class BudgetUse(Struct, frozen=True):
    scope: Literal["pipeline", "provider"]
    period: Literal["day", "month"]
    unit: Literal["calls", "tokens", "usd"]
    used: float
    limit: float


class Breaker(Struct, frozen=True):
    cause: Literal["outage", "setup", "reasoning", "dead_letters", "statement"]
    reason: str
    opened_at: datetime
    age_seconds: float
    lifts_at: datetime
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
    state: Literal["up_to_date", "catching_up", "stopped"]
    data_up_to: datetime | None
    caught_up_at: datetime | None
    last_write_at: datetime | None
    rows_written: int


class Position(Struct, frozen=True):
    cursor: int
    materialized_through: datetime | None
    drained_at: datetime | None
    version: str | None
    identity: list[str] | None
    compared_at: datetime | None


class BackfillReport(Struct, frozen=True):
    id: int
    kind: Literal["first_load", "reconcile", "requested", "lookup_edit"]
    state: Literal["running", "paused", "queued", "done", "failed", "cancelled"]
    reason: str | None
    paused_by: Literal["request", "limit", "pipeline"] | None
    first_day: date | None
    last_day: date | None
    stale_only: bool
    force: bool
    limit: int | None
    max_usd: float | None
    by_batch: bool
    batches_out: int
    rows_done: int
    rows_total: int | None
    rows_per_second: float | None
    seconds_left: float | None
    dead_letters: int
    started_at: datetime
    finished_at: datetime | None


class Run(Struct, frozen=True):
    id: int
    pipeline: str
    kind: str
    generation: int
    state: Literal["queued", "running", "succeeded", "with_warnings", "gated", "failed", "skipped", "cancelled"]
    message: str | None
    cause: Literal["manual", "deploy", "schedule", "change", "after", "job"]
    started_by: str
    values: dict[str, str]
    full_refresh: bool
    dry_run: bool
    parent_id: int | None
    rows_read: int
    rows_written: int
    queued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float | None
    tables: list[str]


class Notice(Struct, frozen=True):
    title: Literal["Waiting for its input", "Waiting for rows to settle", "Rebuild needed", "Distillation"]
    message: str


class DistillationReport(Struct, frozen=True):
    phase: Literal["choosing", "serving", "uncertified", "stood_down", "unattended"]
    reason: str | None
    tolerance: float
    student: str | None
    stood_down_at: datetime | None
    student_rows: int
    model_rows: int
    student_share: float | None
    redone_rows: int
    stand_downs: int
    audited_rows: int
    agreement: float | None
    agreement_bound: float | None
    calls_saved: int
    usd_saved: float | None


class Status(Struct, frozen=True):
    name: str
    enabled: bool
    generation: int | None
    working_generation: int
    status: Literal["running", "paused", "held", "stalled", "over_budget", "backpressured", "not_running"]
    reason: str | None
    health: Health
    lag_seconds: float
    backpressured: bool
    dead_letters: int
    dead_letters_by_stage: dict[Literal["members", "request", "call", "validate", "map", "write"], int]
    queue: Queue
    groups: Groups | None
    spend_today: Spend
    budgets: list[BudgetUse]
    breaker: Breaker | None
    schedule: Firings
    progress: PipelineProgress
    position: Position
    backfill: BackfillReport | None
    last_run: Run | None
    queued_runs: int
    awaits_first_run: bool
    notices: list[Notice]
    served_model: str | None
    distillation: DistillationReport | None


class TargetRow(Struct, frozen=True):
    position: str
    key: dict[str, str | None]
    source: dict[str, str | None]
    target: dict[str, str | None]
    generation: int | None
    written_at: datetime | None
    is_stale: bool
    stale_reason: Literal["waiting", "failed", "outdated"] | None
    corrected: list[str]
    needs_review: bool
    answered_by: Literal["fallback", "student"] | None
    row_key: str | None
    shortened: list[str]
    members: list[dict[str, str | None]]
    member_count: int | None


class TargetColumn(Struct, frozen=True):
    name: str
    kind: Literal["number", "time", "boolean", "text", "list", "other"]
    is_key: bool
    labels: list[str] | None
    is_correctable: bool
    is_nullable: bool


class TargetLayout(Struct, frozen=True):
    columns: list[TargetColumn]
    marks: list[Literal["stale", "failed", "corrected", "needs_review", "fallback", "student"]]
    has_members: bool
    can_be_redone: bool


class GroupMembers(Struct, frozen=True):
    total: int
    members: list[dict[str, str | None]]


class RowPage(Struct, frozen=True):
    columns: list[TargetColumn]
    inputs: list[str]
    rows: list[TargetRow]
    previous: str | None
    next: str | None
    cut_short_after: int | None
    sorted_among: int | None


class LabelCount(Struct, frozen=True):
    label: str | None
    rows: int


class NumberTotal(Struct, frozen=True):
    sum: float | None
    mean: float | None


class RowCounts(Struct, frozen=True):
    rows: int
    sample_rows: int | None
    labels: dict[str, list[LabelCount]]
    numbers: dict[str, NumberTotal]


class Match(Struct, frozen=True):
    key: Any
    position: int
    passage: str
    distance: float


class Point(Struct, frozen=True):
    at: datetime
    rows_per_second: float
    lag_seconds: float
    usd: float


class SpendLine(Struct, frozen=True):
    day: date
    pipeline: str
    model: str
    calls: int
    failed_calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    usd: float


class Process(Struct, frozen=True):
    id: str
    role: Literal["worker", "beat"]
    host: str
    pid: int
    environment: str
    schema_version: str
    trouble: str | None
    seen_at: datetime
    alive: bool
    queues: list[Literal["default", "training"]]


class ProviderUse(Struct, frozen=True):
    name: str
    api: str
    rpm: int | None
    tpm: int | None
    max_concurrency: int
    priced_models: list[str]
    calls_today: int
    usd_today: float
    usd_this_month: float
    monthly_usd: float | None
    trouble: str | None
    paused_pipelines: list[str]


class Fleet(Struct, frozen=True):
    environment: str
    trouble: str | None
    processes: list[Process]
    providers: list[ProviderUse]


class Finding(Struct, frozen=True):
    subject: str
    level: Literal["ok", "warning", "error"]
    message: str


class ModelCheck(Struct, frozen=True):
    subject: str
    level: Literal["ok", "warning", "error"]
    message: str
    model: str
    reported_model: str | None
    follows_schema: bool | None
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    usd: float | None
    price_source: str | None


class Notification(Struct, frozen=True):
    id: int
    recipient: str
    title: str
    pipelines: list[str]
    state: Literal["waiting", "delivered", "failed"]
    attempts: int
    error: str | None
    created_at: datetime
    next_attempt_at: datetime | None
    finished_at: datetime | None


class CorrectedOutput(Struct, frozen=True):
    key: Any
    column: str
    value: Any
    model_value: Any
    corrected_by: str
    corrected_at: datetime | None
    needs_review: bool
    inputs_changed_at: datetime | None
    position: str


class RowFailure(Struct, frozen=True):
    id: int
    stage: Literal["members", "request", "call", "validate", "map", "write"]
    error: str
    raw_answer: str | None
    failed_at: datetime
    is_discarded: bool


class Explanation(Struct, frozen=True):
    name: str
    key: Any
    state: Literal[
        "up_to_date",
        "outdated",
        "waiting",
        "over_budget",
        "dead_letter",
        "filtered_out",
        "sampled_out",
        "skipped",
        "deleted",
    ]
    reason: str
    inputs: dict[str, Any]
    outputs: dict[str, Any] | None
    is_stale: bool
    stale_reason: Literal["waiting", "failed", "outdated"] | None
    answered_by: Literal["model", "fallback", "student", "person", "function", "sql"] | None
    generation: int | None
    written_at: datetime | None
    expressions: dict[str, str] | None
    request: Any
    is_request_exact: bool
    answer: Any
    answered_at: datetime | None
    asked: str | None
    model: str | None
    request_id: str | None
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None
    latency_ms: int | None
    rows_in_call: int | None
    corrections: list[CorrectedOutput]
    dead_letter: RowFailure | None
    notes: list[str]


class ClearedCorrections(Struct, frozen=True):
    key: Any
    columns: list[str]
    restored: dict[str, Any] | None


class Removed(Struct, frozen=True):
    pipeline: str | None
    what: str
    count: int


class Remaining(Struct, frozen=True):
    pipeline: str | None
    what: str


class Erased(Struct, frozen=True):
    table: str
    pipelines: list[str]
    removed: list[Removed]
    remaining: list[Remaining]
    notes: list[str]


class DeadLetterEntry(Struct, frozen=True):
    id: int
    key: Any
    stage: Literal["members", "request", "call", "validate", "map", "write"]
    scope: Literal["chunk", "row", "write"]
    path: Literal["live", "backfill"]
    run: int | None
    error: str
    generation: int
    attempts: int
    failed_at: datetime
    raw_answer: str | None


class Requeued(Struct, frozen=True):
    requeued: int
    dry_run: bool
    as_of: datetime | None


class Discarded(Struct, frozen=True):
    discarded: int
    dry_run: bool
    as_of: datetime | None


class GroupCondition(Struct, frozen=True):
    name: Literal["idle", "signal", "max_staleness"]
    met: bool
    at: datetime | None


class Group(Struct, frozen=True):
    key: Any
    state: Literal["up_to_date", "at_cap", "ready", "waiting", "failed"]
    last_activity_at: datetime | None
    last_evaluated_at: datetime | None
    evaluations_today: int
    cost_ceiling: int | None
    due_at: datetime | None
    conditions: list[GroupCondition]
    error: str | None


class ConnectionInfo(Struct, frozen=True):
    name: str
    dialect: str
    writable: bool
    tables: list[TableInfo]
    problem: str | None


class OutlineNode(Struct, frozen=True):
    name: str
    type: str
    needs: list[str]
    reads: list[str]
    writes: str | None
    columns: dict[str, str]


class LocatedProblem(Struct, frozen=True):
    at: list[str | int]
    line: int | None
    message: str


class Outline(Struct, frozen=True):
    problems: list[str]
    parts: list[OutlineNode]
    values: list[str]
    located_problems: list[LocatedProblem]
    columns: dict[str, str]
    group_key: str | None
    declaration: dict[str, Any] | None
    next_firings: list[datetime]
    timezone: str | None


class StepState(Struct, frozen=True):
    name: str
    type: str
    needs: list[str]
    state: Literal["queued", "running", "succeeded", "with_warnings", "gated", "failed", "skipped", "cancelled"]
    message: str | None
    figures: dict[str, Any]
    log: list[str]
    started_at: datetime | None
    seconds: float | None


class RunDetails(Struct, frozen=True):
    id: int
    pipeline: str
    kind: str
    generation: int
    state: Literal["queued", "running", "succeeded", "with_warnings", "gated", "failed", "skipped", "cancelled"]
    message: str | None
    cause: Literal["manual", "deploy", "schedule", "change", "after", "job"]
    started_by: str
    values: dict[str, str]
    full_refresh: bool
    dry_run: bool
    parent_id: int | None
    rows_read: int
    rows_written: int
    queued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float | None
    tables: list[str]
    steps: list[StepState]


class OffendingRows(Struct, frozen=True):
    step: str
    fault: str
    columns: list[str]
    rows: list[list[str | None]]


class DashboardSummary(Struct, frozen=True):
    name: str
    job: str
    refreshed_at: datetime
    failure: str | None


class PanelResult(Struct, frozen=True):
    title: str
    chart: Literal["table", "number", "bar", "line"]
    columns: list[str]
    rows: list[list[str | None]]
    is_cut: bool
    number_columns: list[str]


class DashboardDetails(Struct, frozen=True):
    name: str
    job: str
    refreshed_at: datetime
    failure: str | None
    panels: list[PanelResult]


class DatasetVersion(Struct, frozen=True):
    name: str
    version: int
    rows: int
    created_at: datetime
    job: str
    run_id: int
    is_pinned: bool
    read_by: list[str]


class ArtifactSummary(Struct, frozen=True):
    id: int
    name: str
    version: int
    kind: Literal["model", "preprocessing", "evaluation", "package", "export", "student"]
    digest: str
    size: int
    metrics: dict[str, float]
    model: str | None
    pipeline: str | None
    run_id: int | None
    created_at: datetime
    approved_at: datetime | None
    approved_by: str | None


class ArtifactFile(Struct, frozen=True):
    path: str
    size: int
    parts: int


class ArtifactDetails(Struct, frozen=True):
    id: int
    name: str
    version: int
    kind: Literal["model", "preprocessing", "evaluation", "package", "export", "student"]
    digest: str
    size: int
    metrics: dict[str, float]
    model: str | None
    pipeline: str | None
    run_id: int | None
    created_at: datetime
    approved_at: datetime | None
    approved_by: str | None
    record: dict[str, Any]
    files: list[ArtifactFile]
    derived: list[str]
    uses: list[str]


class FilePart(Struct, frozen=True):
    base64: str


class Token(Struct, frozen=True):
    name: str
    role: Literal["viewer", "operator", "reviewer", "admin"]
    created_at: datetime
    created_by: str
    last_used_at: datetime | None


class NewToken(Struct, frozen=True):
    name: str
    role: Literal["viewer", "operator", "reviewer", "admin"]
    token: str
