"""Running a version of a pipeline on chosen rows with real calls, for `try` and `eval`. No target is written."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.db.errors import server_message
from registry.db.statements import as_json, comma_separated, escape_percent, literal
from registry.erasure import former_plans
from registry.errors import RowmillError, counted
from registry.operations import runtime_status, trial_waits
from registry.plans.plan import Plan
from registry.queue import trials
from registry.settings.model import Settings
from registry.spend import answers
from registry.spend.provenance import Provenance
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.triage import Request
from registry.transforms.registered import per_row_transform_of

MAX_SECONDS = 600
# The requests of one trial are held in memory together, here and in a worker.
MAX_BYTES = 200_000_000


class Trial(NamedTuple):
    plan: Plan
    # By grain.
    requests: dict[str, Request]


class RowOutcome(NamedTuple):
    # By output, as the target would hold them. None if the row failed.
    values: dict[str, Any] | None
    error: str | None
    was_paid: bool
    # That of the answer, whether it was bought now or earlier. None if it is not known.
    provenance: Provenance | None


class TrialOutcome(NamedTuple):
    # By grain.
    rows: dict[str, RowOutcome]
    nanodollars: int


def require_fleet(tx: Transaction) -> None:
    runtime_status.require_fleet(tx, "a trial runs on the fleet")


def prepare(tx: Transaction, settings: Settings, as_deployed: Pipeline, chosen: list[str]) -> Trial:
    """Read the grains and build their requests. A grain that makes no request, such as one too large, is left out."""
    transform = per_row_transform_of(as_deployed.deployed)
    triage = transform.triage(settings, as_deployed, transform.request_builder(settings), has_target=False)
    decided: dict[str, Request | None] = {}
    # A dry run reads only as many rows as fit in its share of memory.
    while (unread := [grain for grain in chosen if grain not in decided]) and (
        read := triage.dry_run(tx, unread, "answers")
    ):
        decided |= read
        if sum(len(request.body) for request in decided.values() if request) > MAX_BYTES:
            raise RowmillError(f"the requests of these rows hold more than {MAX_BYTES:,} bytes; take fewer rows")
    return Trial(as_deployed.deployed, {grain: request for grain in chosen if (request := decided.get(grain))})


def run(db: Database, pipeline: Pipeline, prepared: Sequence[Trial], timeout: float) -> list[TrialOutcome]:
    """Have the fleet run the trials at the same time. Raises RowmillError if one of them stops."""
    with db.transaction() as tx:
        trial_ids = [_start(tx, db.settings, pipeline, trial) for trial in prepared]
    with trial_waits.awaited(db, trial_ids, timeout) as polled, db.transaction() as tx:
        error = next((each.error for each in polled if each.error), None)
        left = sum(each.rows_left for each in polled)
        if error or left:
            reason = error or f"there is no answer for {counted(left)} after {timeout:g} s"
            raise RowmillError(f"the trial of {pipeline.name} has stopped: {reason}; the answers so far are kept")
        return [_outcome(tx, trial, trial_id) for trial, trial_id in zip(prepared, trial_ids, strict=True)]


def _start(tx: Transaction, settings: Settings, pipeline: Pipeline, trial: Trial) -> int:
    """The deployed budget and limits apply, so that a draft is no way around them."""
    in_force = pipeline.plan if pipeline.plan and pipeline.plan.recipe.costs_money else trial.plan
    limits = structs.replace(in_force.limits, rows_per_call=trial.plan.limits.rows_per_call)
    plan = structs.replace(trial.plan, declared_budget=in_force.declared_budget, limits=limits)
    if pipeline.plan is None:
        former_plans.record(tx, pipeline.name, plan, has_written=False)
    texts = {grain: request.texts or () for grain, request in trial.requests.items()}
    return trials.start(tx, pipeline.id, settings.environment, plan, texts)


def _outcome(tx: Transaction, trial: Trial, trial_id: int) -> TrialOutcome:
    results = trials.results(tx, trial_id)
    values, refusals = _as_stored(tx, trial.plan, [result for result in results if result.outputs is not None])
    stored = answers.with_provenance(tx, list({request.hash for request in trial.requests.values()}))
    rows = {}
    for result in results:
        answer = stored.get(trial.requests[result.grain].hash)
        rows[result.grain] = RowOutcome(
            values.get(result.grain),
            result.error or refusals.get(result.grain),
            result.outputs is not None and not result.was_stored,
            answer.provenance if answer else None,
        )
    return TrialOutcome(rows, trials.billed(tx, trial_id))


def _as_stored(
    tx: Transaction, plan: Plan, results: list[trials.TrialRowResult]
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """Cast results to their columns' types, so that 4.0 equals 4. Return them, and the errors of those refused."""
    outputs = list(enumerate(plan.per_row.outputs))
    selected = json_object({output.column: f"w.v{n}" for n, output in outputs})
    definitions = comma_separated(f"v{n} {output.type}" for n, output in outputs)
    statement = (
        f"SELECT w.g, {escape_percent(selected)} FROM json_to_recordset(%(rows)s::json)"
        f" AS w (g text, {escape_percent(definitions)})"
    )

    def cast(part: Sequence[trials.TrialRowResult]) -> list[Any]:
        records = [{"g": row.grain} | {f"v{n}": value for n, value in enumerate(row.outputs or ())} for row in part]
        return tx.tuples(statement, rows=as_json(records))

    parts, refused = tx.isolate_failures(results, cast) if results else ([], [])
    values = {grain: {o.column: row[o.column] for _, o in outputs} for part in parts for grain, row in part}
    return values, {result.grain: server_message(error) for result, error in refused}


def json_object(values: dict[str, str]) -> str:
    """Return SQL for a JSON object of these expressions. One call of jsonb_build_object takes only 50 of them."""
    members = (f"jsonb_build_object({literal(name)}, {value})" for name, value in values.items())
    return " || ".join(["'{}'::jsonb", *members])
