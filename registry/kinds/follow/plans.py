"""Replacing the plan of a pipeline that may have work in its queue."""

from registry.capture import cursors
from registry.db.database import Transaction
from registry.kinds.follow import earlier_rows, served_models
from registry.plans import firings, images
from registry.plans.plan import Plan
from registry.queue import (
    backfills,
    pending,
    purging,
    releases,
    respelling,
    skipped,
    stale_rows,
    target_checks,
    upkeep,
)
from registry.queue.groups import readiness
from registry.state import pipeline_updates
from registry.state.pipelines import Pipeline
from registry.transforms.distillation import students
from registry.transforms.registered import TRANSFORMS, transform_of


def replace(tx: Transaction, pipeline: Pipeline, plan: Plan, generation: int | None) -> Pipeline:
    """Store a new plan. The pipeline must be locked.

    If the target may now be wrong, the next drift check starts a reconciling backfill.
    """
    earlier = pipeline.plan
    served_models.record(tx, pipeline, plan, generation)
    if earlier:
        _carry_grains_over(tx, pipeline, plan, earlier)
    stale_rows.follow_plan(tx, pipeline.id, plan)
    if plan.recipe.needs_upkeep or (earlier and earlier.recipe.needs_upkeep):
        is_awaited = earlier is not None and plan.recipe.voids_results_of(earlier.recipe)
        upkeep.follow_plan(tx, pipeline.id, plan, is_awaited=is_awaited)
    if plan.distill or (earlier and earlier.distill):
        students.follow_plan(tx, pipeline.id, plan, earlier)
    if plan == earlier:
        return pipeline
    if earlier is None or plan.schedule != earlier.schedule:
        pipeline_updates.schedule_firing(tx, pipeline.id, firings.next_firing(plan.schedule, tx.now()))
    if earlier is None or transform_of(plan).makes_rows_stale(earlier, is_edit=generation != pipeline.generation):
        pipeline_updates.mark_rows_stale(tx, pipeline.id, generation)
    if earlier and earlier.settle_seconds and plan.settle_seconds != earlier.settle_seconds:
        pending.move_settling(tx, pipeline.id, (plan.settle_seconds or 0) - earlier.settle_seconds)
    if earlier and earlier.group and plan.group:
        readiness.reschedule(tx, pipeline.id, plan.group, earlier.group)
    if earlier and plan.selects_other_rows_than(earlier):
        pipeline_updates.request_reconcile(tx, pipeline.id)
    if earlier:
        transform_of(earlier).prepare_for(tx, pipeline.id, plan)
    if earlier and (plan.key, plan.own_types) != (earlier.key, earlier.own_types):
        # The plans that read this target were compiled from its key and types, so they must be compiled again.
        pipeline_updates.request_recompile_of_readers(tx, plan.target)
    if plan.write_back != (earlier.write_back if earlier else []):
        # The plans that read these columns must learn whom to wait for.
        pipeline_updates.request_recompile_of_readers(tx, plan.source)
    if cursors.signature(plan) != cursors.signature(earlier):
        cursors.reset(tx, pipeline.id, plan)
        pipeline_updates.request_reconcile(tx, pipeline.id)
    cursors.request(tx, [pipeline.id])
    target_checks.follow_plan(tx, pipeline.id, plan)
    watched = [
        *images.watched_in_source(plan),
        *(name for join in plan.joins for name in images.watched_in(plan, join)),
    ]
    return pipeline_updates.install_plan(tx, pipeline, plan, watched=watched, provider=plan.recipe.provider)


def _carry_grains_over(tx: Transaction, pipeline: Pipeline, plan: Plan, earlier: Plan) -> None:
    keeps_grains = respelling.keeps_grains(tx, plan, earlier)
    if keeps_grains:
        respelling.follow(tx, pipeline.id, plan, earlier)
    if pipeline.skips_history:
        skipped.carry_over(tx, pipeline.id, plan, earlier)
    if not keeps_grains:
        _forget_grains(tx, pipeline)
    earlier_rows.carry_corrections_over(tx, pipeline.id, plan, earlier)


def _forget_grains(tx: Transaction, pipeline: Pipeline) -> None:
    """Delete the stored grains, which may not even parse as the new key.

    Skipped history is kept, because its grains are only ever compared as text.
    """
    releases.revoke(tx, pipeline.id)
    purging.purge_work(tx, pipeline.id)
    _purge_transforms(tx, pipeline.id)
    backfills.start_over(tx, pipeline.id)


def purge_deleted(tx: Transaction, pipeline_id: int) -> None:
    """Delete the rows of a deleted pipeline that no foreign key removes."""
    purging.purge_all(tx, pipeline_id)
    _purge_transforms(tx, pipeline_id)


def _purge_transforms(tx: Transaction, pipeline_id: int) -> None:
    """Every transform is asked, because the plan may be gone or may have had another transform before."""
    for transform in TRANSFORMS:
        transform.purge(tx, pipeline_id)
