"""Replacing the plan of a pipeline that may have work in its queue."""

from collections.abc import Iterable

from msgspec import structs

from registry.capture import cursors
from registry.db.database import Transaction
from registry.plans import firings, images
from registry.plans.plan import ChatRecipe, Plan, Rollup
from registry.queue import backfills, purging, respelling, skipped, target_checks
from registry.queue.groups import readiness
from registry.state import leases, pipeline_updates
from registry.state.pipelines import Pipeline

HISTORY_TABLES = ("kept", "kept_totals", "counted_rows", "histories")


def replace(tx: Transaction, pipeline: Pipeline, plan: Plan, generation: int | None) -> Pipeline:
    """Store a new plan. The pipeline must be locked.

    If the target may now be wrong, the next drift check starts a reconciling backfill.
    """
    earlier = pipeline.plan
    if earlier:
        _carry_grains_over(tx, pipeline, plan, earlier)
    if plan == earlier:
        return pipeline
    if earlier is None or plan.schedule != earlier.schedule:
        pipeline_updates.schedule_firing(tx, pipeline.id, firings.next_firing(plan.schedule, tx.now()))
    if earlier is None or _makes_rows_stale(plan, earlier, is_edit=generation != pipeline.generation):
        pipeline_updates.mark_rows_stale(tx, pipeline.id, generation)
    if earlier and earlier.group and plan.group:
        readiness.reschedule(tx, pipeline.id, plan.group, earlier.group)
    if earlier and plan.selects_other_rows_than(earlier):
        pipeline_updates.request_reconcile(tx, pipeline.id)
    if earlier and history_of(plan) != history_of(earlier):
        purge(tx, pipeline.id, HISTORY_TABLES)
    elif earlier and outdates_kept_totals(tx, pipeline.id, plan, earlier):
        purge(tx, pipeline.id, HISTORY_TABLES)
        # Otherwise the rebuild would treat whatever the target has counted beyond the source's rows as history.
        tx.script(f"UPDATE {plan.target} SET _recipe = NULL WHERE _generation IS NOT NULL")
    if earlier and (plan.key, plan.own_types) != (earlier.key, earlier.own_types):
        # The plans that read this target were compiled from its key and types, so they must be compiled again.
        pipeline_updates.request_recompile_of_readers(tx, plan.target)
    if cursors.signature(plan) != cursors.signature(earlier):
        cursors.reset(tx, pipeline.id, plan)
        pipeline_updates.request_reconcile(tx, pipeline.id)
    cursors.request(tx, [pipeline.id])
    target_checks.follow_plan(tx, pipeline.id, plan)
    watched = [
        *images.watched_in_source(plan),
        *(name for join in plan.joins for name in images.watched_in(plan, join)),
    ]
    return pipeline_updates.install_plan(
        tx, pipeline, plan, watched=watched, provider=plan.question.provider if plan.calls_a_model else None
    )


def history_of(plan: Plan) -> tuple[str, int] | None:
    """What identifies a plan's history of deleted rows. The history carries over only if this stays the same."""
    return (plan.target, plan.recipe.digest) if isinstance(plan.recipe, Rollup) and plan.recipe.keeps_history else None


def outdates_kept_totals(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> bool:
    """Whether a function that counted deleted rows has been replaced. Their totals cannot be counted again."""
    if set(earlier.definitions) <= set(plan.definitions):
        return False
    return bool(tx.value("SELECT EXISTS (SELECT FROM rowmill.kept_totals WHERE pipeline_id = %(id)s)", id=pipeline_id))


def purge(tx: Transaction, pipeline_id: int, tables: Iterable[str]) -> None:
    """Delete a pipeline's rows from these tables of a rollup's history."""
    for table in tables:
        tx.run(f"DELETE FROM rowmill.{table} WHERE pipeline_id = %(id)s", id=pipeline_id)


def _makes_rows_stale(plan: Plan, earlier: Plan, *, is_edit: bool) -> bool:
    """A migration can change a recipe's types without changing what is computed or asked."""
    if isinstance(plan.recipe, ChatRecipe) and isinstance(earlier.recipe, ChatRecipe) and not is_edit:
        return _without_type_names(plan.recipe) != _without_type_names(earlier.recipe)
    return is_edit and plan.recipe != earlier.recipe


def _without_type_names(question: ChatRecipe) -> ChatRecipe:
    return structs.replace(question, outputs=[structs.replace(output, type="") for output in question.outputs])


def _carry_grains_over(tx: Transaction, pipeline: Pipeline, plan: Plan, earlier: Plan) -> None:
    keeps_grains = respelling.keeps_grains(tx, plan, earlier)
    if keeps_grains:
        respelling.follow(tx, pipeline.id, plan, earlier)
    if pipeline.skips_history:
        skipped.carry_over(tx, pipeline.id, plan, earlier)
    if not keeps_grains:
        _forget_grains(tx, pipeline)


def _forget_grains(tx: Transaction, pipeline: Pipeline) -> None:
    """Delete the stored grains, which may not even parse as the new key.

    Skipped history is kept, because its grains are only ever compared as text.
    """
    leases.revoke(tx, pipeline.id)
    purging.purge_work(tx, pipeline.id)
    purge(tx, pipeline.id, HISTORY_TABLES)
    backfills.start_over(tx, pipeline.id)


def purge_deleted(tx: Transaction, pipeline_id: int) -> None:
    """Delete the rows of a deleted pipeline that no foreign key removes."""
    purging.purge_all(tx, pipeline_id)
    purge(tx, pipeline_id, HISTORY_TABLES)
