"""Putting a new plan under a pipeline that may have work in its ledger."""

from collections.abc import Iterable

from registry import pipelines, schedules
from registry.capture import cursors, images, target_checks
from registry.database import Transaction
from registry.groups import readiness
from registry.ledger import leases
from registry.pipelines import Pipeline
from registry.planning.plan import Plan, Rollup
from registry.sql import as_json

HISTORY_TABLES = ("kept", "kept_totals", "counted_rows", "histories")
# The tables that hold grains, and that no foreign key empties when their pipeline goes.
GRAIN_TABLES = ("changes", "pending", "claims", "dead_letters", "groups", "skipped", "seen", *HISTORY_TABLES)


def replace(tx: Transaction, pipeline: Pipeline, plan: Plan, generation: int | None) -> Pipeline:
    """The pipeline must be locked. If the target may now be wrong, the next look at the catalog starts a walk."""
    earlier = pipeline.plan
    if plan == earlier:
        return pipeline
    changes: dict[str, object] = {}
    if earlier is None or plan.schedule != earlier.schedule:
        changes["next_firing_at"] = schedules.next_firing(plan.schedule, tx.now())
    if earlier is None or plan.recipe != earlier.recipe:
        changes |= {"question_since": tx.now(), "question_generation": generation}
    if earlier and earlier.group and plan.group:
        readiness.reschedule(tx, pipeline.id, plan.group, earlier.group)
    if earlier and plan.selects_other_rows_than(earlier):
        changes["storage_digest"] = None
    if earlier and _grain_types(plan) != _grain_types(earlier):
        _forget_grains(tx, pipeline)
    if earlier and history_of(plan) != history_of(earlier):
        purge(tx, pipeline.id, HISTORY_TABLES)
    if cursors.sights(plan) != cursors.sights(earlier):
        cursors.reset(tx, pipeline.id, plan)
        changes["storage_digest"] = None
    cursors.request(tx, [pipeline.id])
    target_checks.follow_plan(tx, pipeline.id, plan)
    if earlier and plan.own_reads != earlier.own_reads:
        tx.run("UPDATE rowmill.skipped SET digest = NULL WHERE pipeline_id = %(id)s", id=pipeline.id)
    return pipelines.update(
        tx,
        pipeline.id,
        plan=as_json(plan),
        revision=pipeline.revision + 1,
        source=plan.source,
        target=plan.target,
        inputs=plan.inputs,
        watched=[
            *images.watched_in_source(plan),
            *(name for join in plan.joins for name in images.watched_in(plan, join)),
        ],
        provider=plan.question.provider if plan.calls_a_model else None,
        on_change=plan.schedule is None,
        is_grouped=plan.group is not None,
        contract_digest=None,
        **changes,
    )


def history_of(plan: Plan) -> tuple[str, int] | None:
    """What a rollup has kept of deleted rows carries over to another plan only if this is the same for both."""
    return (plan.target, plan.recipe.digest) if isinstance(plan.recipe, Rollup) and plan.recipe.keeps_history else None


def purge(tx: Transaction, pipeline_id: int, tables: Iterable[str] = GRAIN_TABLES) -> None:
    for table in tables:
        tx.run(f"DELETE FROM rowmill.{table} WHERE pipeline_id = %(id)s", id=pipeline_id)


def _grain_types(plan: Plan) -> list[str]:
    if plan.is_rollup:
        return ["rollup"]
    return [
        type(plan.recipe).__name__,
        *(part.type for part in plan.key),
        *(part.source for part in plan.key if plan.group),
    ]


def _forget_grains(tx: Transaction, pipeline: Pipeline) -> None:
    """They may not even parse as the new key. Skipped history is only ever compared as text, so it stays."""
    leases.revoke(tx, pipeline.id)
    purge(tx, pipeline.id, (table for table in GRAIN_TABLES if table not in ("skipped", "seen")))
    tx.run(
        "UPDATE rowmill.backfills SET position = NULL, marked = 0, phase = least(phase, 'source')"
        " WHERE pipeline_id = %(id)s AND finished_at IS NULL",
        id=pipeline.id,
    )
