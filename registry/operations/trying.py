"""Trying the working version on a few rows with real model calls. The target is not written."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

from annotated_types import Ge, Le
from msgspec import Struct, structs

from registry.db.database import Database, Transaction
from registry.db.errors import ROW_ERRORS, server_message
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import Statements, as_json, comma_separated, escape_percent, literal, quoted
from registry.erasure import former_plans
from registry.errors import RowmillError
from registry.kinds.follow import dry_run
from registry.kinds.follow.compiler import Compiled
from registry.operations.runtime_status import fleet_trouble
from registry.plans import grains
from registry.queue import trials
from registry.queue.backfill_pages import newest_first
from registry.settings.model import Settings
from registry.state import audit, pipelines, processes
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.values import decode_json
from registry.transforms.previews import capped
from registry.transforms.registered import per_row_transform_of

sql = Statements(__file__)

MAX_ROWS, MAX_SECONDS = 1000, 600
_POLL_SECONDS = 0.05
# To find groups, this many of the newest source rows are searched for each group that is wanted.
_MEMBERS_SEARCHED = 500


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


def try_rows(
    db: Database,
    actor: str,
    name: str,
    rows: Annotated[int, Ge(1), Le(MAX_ROWS)] = 10,
    timeout: Annotated[float, Ge(0), Le(MAX_SECONDS)] = 300,
) -> TrialReport:
    """Call the model on the newest rows with the working version, and compare the results with the target.

    The target is not written.
    """
    stored, compiled, texts = _choose_rows(db, name, rows)
    if not texts:
        raise RowmillError(f"{name} has no row to try; `rowmill preview {name}` tells why")

    # The deployed budget and limits apply, so that saving a draft is no way around them.
    in_force = stored.plan if stored.plan and stored.plan.recipe.costs_money else compiled.plan
    limits = structs.replace(in_force.limits, rows_per_call=compiled.plan.limits.rows_per_call)
    plan = structs.replace(compiled.plan, declared_budget=in_force.declared_budget, limits=limits)
    with db.transaction() as tx:
        trial_id = trials.start(tx, stored.id, db.settings.environment, plan, texts)
        if stored.plan is None:
            former_plans.record(tx, name, plan, has_written=False)
        audit.record(tx, actor, name, "try", generation=stored.working_generation, rows=len(texts))
    try:
        _wait_for_trial(db, name, trial_id, timeout)
        with db.transaction() as tx:
            tried = _beside_stored(tx, db.settings, compiled, texts, trials.results(tx, trial_id))
    finally:
        with db.transaction() as tx:
            trials.delete(tx, trial_id)

    compared = [row for row in tried if row.stored and row.tried]
    changed = sum(bool(row.changed) for row in compared)
    columns = [output.column for output in plan.per_row.outputs if output.column not in compiled.missing]
    return TrialReport(
        name,
        stored.working_generation,
        tried,
        len(compared),
        changed,
        changed / len(compared) if compared else None,
        {column: sum(column in row.changed for row in compared) for column in columns},
        sum(row.error is not None for row in tried),
        sum(row.was_paid for row in tried),
    )


@restarts_after_giving_way
def _choose_rows(db: Database, name: str, rows: int) -> tuple[Pipeline, Compiled, dict[str, Sequence[str]]]:
    with dry_run.reading(db) as tx:
        stored = pipelines.named(tx, name)
        stored.require_resumed()
        compiled = dry_run.compile_version(tx, db.settings, stored, stored.working_generation, "trying it")
        if not compiled.plan.recipe.costs_money:
            raise RowmillError(f"{name} calls no model; `rowmill preview {name}` shows its results")
        if trouble := fleet_trouble(processes.processes(tx)):
            raise RowmillError(f"a trial runs on the fleet, and {trouble}")
        return stored, compiled, _texts(tx, db.settings, dry_run.as_deployed(tx, stored, compiled), rows)


def _texts(tx: Transaction, settings: Settings, pipeline: Pipeline, rows: int) -> dict[str, Sequence[str]]:
    plan = pipeline.deployed
    newest = (
        f"SELECT {grains.grain_of_row(plan, 'source')} FROM {plan.rows} s WHERE {grains.eligible(plan)}"
        f" ORDER BY {newest_first(plan)} LIMIT {rows * (_MEMBERS_SEARCHED if plan.group else 1)}"
    )
    transform = per_row_transform_of(plan)
    triage = transform.triage(settings, pipeline, transform.request_builder(settings), has_target=False)
    try:
        chosen = list(dict.fromkeys(tx.column(escape_percent(newest))))[:rows]
        decided = triage.dry_run(tx, chosen, "answers")
    except ROW_ERRORS as error:
        raise RowmillError(f"{pipeline.name}: reading the newest rows fails: {server_message(error)}") from None
    return {grain: request.texts or () for grain, request in decided.items() if request}


def _wait_for_trial(db: Database, name: str, trial_id: int, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:
        with db.transaction() as tx:
            error, left = trials.poll(tx, trial_id)
        if not left and not error:
            return
        if error or time.monotonic() > deadline:
            reason = error or f"{left:,} rows have no answer after {timeout:g} s"
            raise RowmillError(f"the trial of {name} has stopped: {reason}; the answers so far are kept")
        time.sleep(_POLL_SECONDS)


def _beside_stored(
    tx: Transaction,
    settings: Settings,
    compiled: Compiled,
    texts: dict[str, Sequence[str]],
    results: list[trials.TrialRowResult],
) -> list[TriedRow]:
    """Pair each result with the stored values. Results are cast to the column types first, so 4.0 equals 4."""
    plan = compiled.plan
    outputs = list(enumerate(plan.per_row.outputs))

    def merged(pairs: list[tuple[str, str]]) -> str:
        return " || ".join(["'{}'::jsonb", *(f"jsonb_build_object({literal(name)}, {value})" for name, value in pairs)])

    held = merged(
        [
            (output.column, f"t.{quoted(output.column)}")
            for _, output in outputs
            if output.column not in compiled.missing
        ]
    )
    stored = f"(SELECT {held} FROM {plan.first_rows} t WHERE {grains.has_grain(plan, 'target', 'w.g')})"
    statement = sql(
        "beside_stored",
        stored=stored if compiled.tables.target else "NULL",
        tried=merged([(output.column, f"w.v{n}") for n, output in outputs]),
        definitions=comma_separated(f"v{n} {output.type}" for n, output in outputs),
    )

    def cast(part: Sequence[trials.TrialRowResult]) -> list[Any]:
        records = [
            {"g": result.grain} | {f"v{n}": value for n, value in enumerate(result.outputs or ())} for result in part
        ]
        return tx.tuples(statement, rows=as_json(records))

    parts, refused = tx.isolate_failures(results, cast)
    values = {grain: (before, after) for part in parts for grain, before, after in part}
    errors = {result.grain: result.error for result in results} | {
        result.grain: server_message(error) for result, error in refused
    }
    paid = {result.grain for result in results if result.outputs is not None and not result.was_stored}
    names = per_row_transform_of(plan).request_builder(settings).names

    def shown(text: str) -> Any:
        return capped(decode_json(text) if plan.per_row.takes_json_inputs else text)

    def row(grain: str) -> TriedRow:
        before, after = values.get(grain, (None, None))
        before, after = before or None, None if errors[grain] else after
        return TriedRow(
            grains.key_of(plan, grain),
            dict(zip(names, map(shown, texts[grain]), strict=True)),
            before,
            after and {output.column: after[output.column] for _, output in outputs},
            [column for column in before if before[column] != after[column]] if before and after else [],
            grain in paid,
            errors[grain],
        )

    return [row(grain) for grain in texts]
