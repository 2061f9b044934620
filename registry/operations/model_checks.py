"""One tiny real call to each pipeline's models, which shows whether their keys, schemas and prices work.

The call is a trial of one made-up row. So a worker makes it, with its own key, and within the limits and budgets.
"""

from typing import Annotated, NamedTuple
from uuid import uuid4

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.operations import runtime_status, trial_waits
from registry.operations.doctor import Finding
from registry.plans.plan import Plan
from registry.providers.pricing import dollars, format_dollars, price_of
from registry.queue import trials
from registry.settings.model import Settings
from registry.spend import answers
from registry.spend.provenance import Provenance
from registry.state import audit, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.registered import per_row_transform_of
from registry.values import Limits


class ModelCheck(Finding, frozen=True):
    """A finding with what the call showed. The figures are None if the provider gave none."""

    model: str
    # The version that the provider says answered.
    reported_model: str | None = None
    # Whether the first answer was valid.
    follows_schema: bool | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    usd: float | None = None
    price_source: str | None = None


class _Call(NamedTuple):
    pipeline: Pipeline
    plan: Plan
    trial_id: int
    request_hash: str


def call_models(db: Database, actor: str, timeout: Annotated[float, Limits(ge=0, le=600)] = 120) -> list[ModelCheck]:
    """Make one small paid call to each deployed pipeline's model and fallbacks. No row is sent."""
    with db.transaction() as tx:
        runtime_status.require_fleet(tx, "the workers make these calls")
        calls = [
            _start(tx, db.settings, actor, pipeline, plan)
            for pipeline in pipelines.every(tx)
            if pipeline.plan and _calls_a_provider(db.settings, pipeline.plan) and not pipeline.copy_hold
            for plan in pipeline.plan.for_each_model
        ]
    trial_ids = [call.trial_id for call in calls]
    with trial_waits.awaited(db, trial_ids, timeout, stop_at_error=False) as polled, db.transaction() as tx:
        return [_check(tx, db.settings, call, progress, timeout) for call, progress in zip(calls, polled, strict=True)]


def _calls_a_provider(settings: Settings, plan: Plan) -> bool:
    """`doctor` itself reports a provider that the settings lack."""
    if not plan.recipe.costs_money or plan.per_row.is_local:
        return False
    return all(asked.per_row.provider in settings.providers for asked in plan.for_each_model)


def _start(tx: Transaction, settings: Settings, actor: str, pipeline: Pipeline, plan: Plan) -> _Call:
    requests = per_row_transform_of(plan).request_builder(settings)
    # A vector is found by its text wherever it is kept, so each check of an embedding model needs a new text.
    number = "" if plan.per_row.stores_answers else f" It is check {uuid4().hex}."
    texts = requests.made_up_texts(f"This text checks the connection.{number}")
    request_hash = requests.hash(requests.single(texts))
    # The answer of an earlier check would be used in place of a call.
    answers.delete(tx, [request_hash])
    trial_id = trials.start(tx, pipeline.id, settings.environment, plan, {"": texts})
    audit.record(tx, actor, pipeline.name, "check_model", model=plan.per_row.qualified_model)
    return _Call(pipeline, plan, trial_id, request_hash)


def _check(
    tx: Transaction, settings: Settings, call: _Call, progress: trial_waits.Progress, timeout: float
) -> ModelCheck:
    model = call.plan.per_row.qualified_model
    check = ModelCheck(f"pipeline {call.pipeline.name}", "error", "", model)
    stored = answers.with_provenance(tx, [call.request_hash]).get(call.request_hash)
    if stored and stored.provenance:
        return _answered(check, settings, call.plan, stored.provenance)
    error, left = progress
    if not error and not left:
        error = trials.results(tx, call.trial_id)[0].error
        if not error and not call.plan.per_row.stores_answers:
            return structs.replace(check, level="ok", message=f"{model} answered")
    message = (error or f"no answer within {timeout:g} s").removeprefix(f"{model}: ")
    return structs.replace(check, message=f"{model}: {message}")


def _answered(check: ModelCheck, settings: Settings, plan: Plan, seen: Provenance) -> ModelCheck:
    price = price_of(settings.provider(plan.per_row.provider), plan.per_row.model)
    usd = dollars(seen.nanodollars or 0) if price else None
    has_usage = seen.input_tokens is not None
    facts = [
        f"{check.model} answered as {seen.model or 'an unnamed version'} in {seen.milliseconds:,} ms",
        "it followed the schema only after a repair" if seen.is_repaired else "it followed the schema",
        f"{seen.input_tokens:,} tokens in and {seen.output_tokens:,} out, {seen.reasoning_tokens:,} of them reasoning"
        if has_usage
        else "it reported no usage, so each call counts at its worst cost",
        f"{format_dollars(usd or 0)} by {price.source}" if price else "its price is not known",
    ]
    return structs.replace(
        check,
        level="warning" if seen.is_repaired or not has_usage else "ok",
        message="; ".join(facts),
        reported_model=seen.model,
        follows_schema=not seen.is_repaired,
        input_tokens=seen.input_tokens,
        output_tokens=seen.output_tokens,
        reasoning_tokens=seen.reasoning_tokens if has_usage else None,
        usd=usd,
        price_source=str(price.source) if price else None,
    )
