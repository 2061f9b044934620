"""Explaining one row or group, and asking about it again."""

import time
from datetime import datetime
from typing import Annotated, Any

import psycopg
from msgspec import Struct, structs

from registry.db.database import Database, Transaction
from registry.db.statements import literal, quoted
from registry.declarations.follow import Declaration
from registry.errors import Invalid, NotFound, RowmillError
from registry.kinds.follow import served_models
from registry.kinds.follow.compiler import compile_plan
from registry.operations import groups, keys, row_states
from registry.operations.correcting import CorrectedOutput, corrections_of
from registry.operations.keys import Key
from registry.operations.row_states import RowFailure, RowState, RowStatus
from registry.plans import grains
from registry.plans.plan import Plan
from registry.providers.pricing import dollars
from registry.queue import pending
from registry.queue.stale_rows import StaleReason
from registry.settings.model import Settings
from registry.spend.provenance import Provenance
from registry.state import audit, pipeline_updates, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms import explanations
from registry.transforms.explanations import AnsweredBy, Derivation, WrittenRow
from registry.transforms.per_row.values import decode_json
from registry.transforms.registered import transform_of
from registry.values import Limits

_POLL_SECONDS = 0.1
# Compiling takes longer than all the rest of an explanation, so a server remembers the plans of earlier generations.
_REMEMBERED_PLANS = 100
_earlier_plans: dict[tuple[object, ...], Plan] = {}


class Explanation(Struct, frozen=True):
    """What is known of one row of a target. A field is None if it does not apply or was not recorded."""

    name: str
    key: Any
    state: RowState
    reason: str
    # As the source has them now.
    inputs: dict[str, Any]
    # As the target has them.
    outputs: dict[str, Any] | None
    is_stale: bool
    stale_reason: StaleReason | None
    answered_by: AnsweredBy | None
    generation: int | None
    written_at: datetime | None
    # For a SQL enrichment or a rollup, each output's expression.
    expressions: dict[str, str] | None
    # It is rebuilt from the inputs. Unless it is exact, it is what would be sent now, and not what gave the answer.
    request: Any
    is_request_exact: bool
    # Before any JSONata refinement, and before any correction.
    answer: Any
    answered_at: datetime | None
    # The `provider/model` that was asked, and the version that the provider reported or else the same.
    asked: str | None
    model: str | None
    request_id: str | None
    # The row's share of its call.
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None
    latency_ms: int | None
    rows_in_call: int | None
    corrections: list[CorrectedOutput]
    dead_letter: RowFailure | None
    notes: list[str]


def explain(db: Database, name: str, key: Key) -> Explanation:
    """Explain one row or group: its inputs, request, answer, model and cost, or why it has no result.

    A key of several columns is a JSON array. No model is called.
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        explained = _explain_grain if pipeline.deployed.recipe.is_keyed_by_source else _explain_rollup_row
        return explained(tx, db.settings, pipeline, key)


def redo(
    db: Database, actor: str, name: str, key: Key, timeout: Annotated[float, Limits(ge=0, le=600)] = 60
) -> Explanation:
    """Ask the model about one row or group again, which costs a call, and explain the result. Corrections stay.

    If the row has no new result after `timeout` seconds, its state says why, and it stays in the queue.
    """
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
    if pipeline.deployed.recipe.is_computed_in_sql:
        raise RowmillError(f"{name} is computed in SQL, which would give the same result; see `rowmill verify {name}`")
    pipeline.require_resumed()
    pipeline.require_enabled()
    before = explain(db, name, key)
    if before.state in ("deleted", "filtered_out", "sampled_out"):
        raise RowmillError(f"{name} has no result for the key {key}: {before.reason}")
    if pipeline.deployed.group:
        groups.evaluate(db, actor, name, str(key))
    else:
        db.retry_on_lock(lambda tx: _mark(tx, actor, name, key))

    deadline = time.monotonic() + timeout
    while (now := explain(db, name, key)).state == "waiting" and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return now


def _mark(tx: Transaction, actor: str, name: str, key: Key) -> None:
    pipeline = pipelines.locked(tx, name)
    pending.mark_urgent(tx, pipeline.id, keys.grain_of_key(tx, pipeline, key))
    # The row is then asked even if the pipeline is paused.
    pipeline_updates.restart_probes(tx, pipeline.id)
    audit.record(tx, actor, name, "redo")


def _explain_grain(tx: Transaction, settings: Settings, pipeline: Pipeline, key: Key) -> Explanation:
    plan, grain = pipeline.deployed, keys.grain_of_key(tx, pipeline, key)
    transform = transform_of(plan)
    # The queue is read first. A result that is written in between is then seen, and never looks lost.
    queued = row_states.read_queue(tx, pipeline, grain)
    row = transform.written_row(tx, pipeline, grain)
    derivation = transform.explain(tx, settings, pipeline, grain, row)
    if row and row.is_outdated and not derivation.is_request_exact:
        _use_earlier_version(tx, settings, pipeline, grain, row, derivation)
    status = row_states.of_grain(tx, pipeline, grain, queued, row, derivation)
    if status.state == "deleted" and row is None:
        raise NotFound(f"{pipeline.name} has no row with the key {key}: {status.reason}")
    corrections = corrections_of(tx, pipeline, grain)
    return _assembled(pipeline, grains.key_of(plan, grain), status, row, derivation, corrections)


def _explain_rollup_row(tx: Transaction, settings: Settings, pipeline: Pipeline, key: Key) -> Explanation:
    plan = pipeline.deployed
    texts = dict(zip(plan.target_key, keys.key_texts(key, plan.target_key), strict=True))
    conditions = [
        f"t.{quoted(column)} IS NULL" if text is None else f"t.{quoted(column)} = {literal(text)}"
        for column, text in texts.items()
    ]
    try:
        row = explanations.written_row(tx, pipeline, " AND ".join(conditions) or "true")
    except (psycopg.DataError, UnicodeError):
        types = {output.column: output.type for output in plan.recipe.outputs if output.column in texts}
        raise keys.not_a_key(pipeline, key, types) from None
    values = {column: row.outputs.get(column, text) if row else text for column, text in texts.items()}
    shown_key = next(iter(values.values())) if len(values) == 1 else values
    derivation = transform_of(plan).explain(tx, settings, pipeline, "", row)
    return _assembled(pipeline, shown_key, row_states.of_rollup_row(tx, pipeline, row), row, derivation, [])


def _use_earlier_version(
    tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow, derivation: Derivation
) -> None:
    """Take the request and the answer from the generation that wrote the row, if that can still be compiled."""
    try:
        with tx.savepoint():
            plan = _earlier_plan(tx, pipeline, row.generation)
            earlier = transform_of(plan).explain(tx, settings, structs.replace(pipeline, plan=plan), grain, row)
    except (Invalid, RowmillError, psycopg.errors.ReadOnlySqlTransaction):
        derivation.asked = None
        return
    derivation.asked = earlier.asked
    if earlier.is_request_exact:
        derivation.request, derivation.is_request_exact, derivation.answer = earlier.request, True, earlier.answer


def _earlier_plan(tx: Transaction, pipeline: Pipeline, generation: int | None) -> Plan:
    """Compile a generation that is no longer deployed. Raises Invalid."""
    key = pipeline.created_at, pipeline.id, pipeline.revision, generation
    if (plan := _earlier_plans.get(key)) is None:
        declaration = Declaration.parse(served_models.with_served_model(tx, pipeline, generation) or {})
        plan = compile_plan(tx, declaration, pipeline.deployed).plan
        if len(_earlier_plans) >= _REMEMBERED_PLANS:
            _earlier_plans.clear()
        _earlier_plans[key] = plan
    return plan


def _assembled(
    pipeline: Pipeline,
    key: Any,
    status: RowStatus,
    row: WrittenRow | None,
    derivation: Derivation,
    corrections: list[CorrectedOutput],
) -> Explanation:
    is_written = row is not None and row.generation is not None
    answer = derivation.answer
    recorded = answer.provenance if answer else None
    provenance = recorded or Provenance()
    asked = provenance.asked or derivation.asked
    answered_by = derivation.answered_by if provenance.answered_by == "model" else provenance.answered_by
    stale_reason = _stale_reason(status, row, derivation) if is_written else None
    has_result = is_written and (derivation.is_request_exact or answer is not None or not corrections)
    return Explanation(
        name=pipeline.name,
        key=key,
        state=status.state,
        reason=status.reason,
        inputs=derivation.inputs,
        outputs=row.outputs if row else None,
        is_stale=stale_reason is not None,
        stale_reason=stale_reason,
        answered_by=("person" if corrections else answered_by) if is_written else None,
        generation=row.generation if row else None,
        written_at=row.written_at if row else None,
        expressions=derivation.expressions,
        request=derivation.request,
        is_request_exact=derivation.is_request_exact,
        answer=decode_json(answer.text) if answer else None,
        answered_at=answer.answered_at if answer else None,
        asked=asked,
        model=(provenance.model or asked) if has_result else None,
        request_id=provenance.request_id,
        input_tokens=provenance.input_tokens,
        output_tokens=provenance.output_tokens,
        usd=None if provenance.nanodollars is None else dollars(provenance.nanodollars),
        latency_ms=provenance.milliseconds,
        rows_in_call=recorded.rows_in_call if recorded else None,
        corrections=corrections,
        dead_letter=status.failure,
        notes=derivation.notes + (_notes(row, derivation) if row and has_result else []),
    )


def _stale_reason(status: RowStatus, row: WrittenRow | None, derivation: Derivation) -> StaleReason | None:
    if derivation.have_inputs_changed or status.state in ("deleted", "filtered_out", "sampled_out"):
        return "failed" if status.failure else "waiting"
    return "outdated" if row and row.is_outdated else None


def _notes(row: WrittenRow, derivation: Derivation) -> list[str]:
    """Say where the request or the answer is not all that it seems."""
    notes, answer = [], derivation.answer
    if derivation.request is not None and not derivation.is_request_exact:
        notes.append("The request is what would be sent now. The one that gave this result cannot be rebuilt.")
    if answer is None:
        return notes
    if answer.provenance is None:
        notes.append("An earlier release stored the answer, and recorded no model version, usage or latency.")
    elif answer.provenance.rows_in_call > 1:
        notes.append(
            f"The request went in one call with {answer.provenance.rows_in_call - 1} more. Its share is shown."
        )
    if row.written_at and answer.answered_at > row.written_at:
        notes.append("The same request has been answered again since this row was written. The newer answer is shown.")
    return notes
