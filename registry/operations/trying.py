"""Trying the working version on a few rows with real model calls. The target is not written."""

from typing import Annotated, Any

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.errors import reporting_row_errors
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import as_json, escape_percent, quoted
from registry.errors import RowmillError
from registry.kinds.follow import dry_run
from registry.kinds.follow.compiler import Compiled
from registry.operations import row_choices, trial_runs
from registry.operations.row_choices import NEWEST, RowChoice
from registry.operations.trial_runs import MAX_SECONDS, Trial
from registry.plans import grains
from registry.providers.pricing import dollars
from registry.state import audit, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.values import decode_json
from registry.transforms.previews import capped
from registry.values import Limits

MAX_ROWS = 1000


class TriedRow(Struct, frozen=True):
    key: Any
    inputs: dict[str, Any]
    # `stored` is None if the target has no such row, and `tried` is None if the row failed.
    stored: dict[str, Any] | None
    tried: dict[str, Any] | None
    # The stored columns that would get another value.
    changed: list[str]
    was_paid: bool
    error: str | None


class TrialReport(Struct, frozen=True):
    name: str
    generation: int
    rows: list[TriedRow]
    # The rows that have both a stored value and a new one, and how many of them differ.
    compared: int
    changed: int
    changed_share: float | None
    changed_by_column: dict[str, int]
    failed: int
    paid: int
    # What this trial has cost. A model without a price counts as free.
    usd: float


def try_rows(
    db: Database,
    actor: str,
    name: str,
    rows: Annotated[int, Limits(ge=1, le=MAX_ROWS)] = 10,
    timeout: Annotated[float, Limits(ge=0, le=MAX_SECONDS)] = 300,
    choice: RowChoice = NEWEST,
) -> TrialReport:
    """Call the model on the newest or on chosen rows with the working version, and compare with the target.

    The target is not written.
    """
    pipeline, compiled, trial = _prepare(db, name, choice, MAX_ROWS if choice.keys else rows)
    if not trial.requests:
        advice = "none meets that condition" if choice.where else f"`rowmill preview {name}` tells why"
        raise RowmillError(f"{name} has no row to try; {advice}")
    with db.transaction() as tx:
        audit.record(tx, actor, name, "try", generation=pipeline.working_generation, rows=len(trial.requests))
    (outcome,) = trial_runs.run(db, pipeline, [trial], timeout)

    recipe = trial.plan.per_row
    columns = [output.column for output in recipe.outputs if output.column not in compiled.missing]
    with db.transaction() as tx:
        stored = _stored_values(tx, compiled, columns, list(trial.requests))
    tried = []
    for grain, request in trial.requests.items():
        before, after = stored.get(grain), outcome.rows[grain]
        inputs = (decode_json(text) if recipe.takes_json_inputs else text for text in request.texts or ())
        tried.append(
            TriedRow(
                grains.key_of(trial.plan, grain),
                dict(zip(recipe.placeholders, map(capped, inputs), strict=True)),
                before,
                after.values,
                [column for column in columns if before and after.values and before[column] != after.values[column]],
                after.was_paid,
                after.error,
            )
        )

    compared = [row for row in tried if row.stored and row.tried]
    changed = sum(bool(row.changed) for row in compared)
    return TrialReport(
        name,
        pipeline.working_generation,
        tried,
        len(compared),
        changed,
        changed / len(compared) if compared else None,
        {column: sum(column in row.changed for row in compared) for column in columns},
        sum(row.error is not None for row in tried),
        sum(row.was_paid for row in tried),
        dollars(outcome.nanodollars),
    )


@restarts_after_giving_way
def _prepare(db: Database, name: str, choice: RowChoice, rows: int) -> tuple[Pipeline, Compiled, Trial]:
    with dry_run.reading(db) as tx:
        pipeline = pipelines.named(tx, name)
        pipeline.require_resumed()
        compiled = dry_run.compile_saved(tx, db.settings, pipeline, pipeline.working_generation, "trying it")
        if not compiled.plan.recipe.costs_money:
            raise RowmillError(f"{name} calls no model; `rowmill preview {name}` shows its results")
        candidates = row_choices.narrowed(compiled, choice.where)
        dry_run.forbid_writes(tx)
        trial_runs.require_fleet(tx)
        with reporting_row_errors(f"{name}: reading the newest rows fails"):
            chosen = row_choices.chosen_grains(tx, pipeline, candidates, choice, rows)
            trial = trial_runs.prepare(tx, db.settings, dry_run.as_deployed(tx, pipeline, compiled), chosen)
        return pipeline, compiled, trial


def _stored_values(tx: Transaction, compiled: Compiled, columns: list[str], chosen: list[str]) -> dict[str, Any]:
    """Return the values that the target holds in these columns, by grain."""
    if not (compiled.tables.target and columns):
        return {}
    plan = compiled.plan
    values = trial_runs.json_object({column: f"t.{quoted(column)}" for column in columns})
    row = f"SELECT {values} AS stored FROM {plan.first_rows} t WHERE {grains.has_grain(plan, 'target', 'w.g')}"
    statement = (
        f"SELECT g, stored FROM json_array_elements_text(%(grains)s::json) w (g), LATERAL ({escape_percent(row)}) t"
    )
    return dict(tx.tuples(statement, grains=as_json(chosen)))
