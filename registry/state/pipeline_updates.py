"""Every change to `rowmill.pipelines`. `pipelines` reads and locks that table.

Raising a pipeline's `revision` makes every process drop its cached copy. Clearing `contract_digest` makes the fleet
compile the plan again. Clearing `storage_digest` makes it check the triggers and start a reconciling backfill.

Some changes depend on the tables of a higher package. The caller then passes that condition as SQL.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.plan import Plan
from registry.plans.workflow import Workflow
from registry.state import pipelines, progress
from registry.state.pipelines import PauseCause, Pipeline

sql = Statements(__file__, uses=[progress.sql])


def _update_statement(columns: dict[str, object]) -> str:
    assignments = ", ".join(f"{column} = %({column})s" for column in columns)
    return f"UPDATE rowmill.pipelines SET {assignments} WHERE id = %(id)s"


def _set(tx: Transaction, pipeline_id: int, **columns: object) -> None:
    tx.run(_update_statement(columns), id=pipeline_id, **columns)


def _set_and_read(tx: Transaction, pipeline: Pipeline, **columns: object) -> Pipeline:
    (updated,) = pipelines.select(tx, f"{_update_statement(columns)} RETURNING *", id=pipeline.id, **columns)
    return updated


# Saving and deploying


def create(tx: Transaction, name: str, kind: str, target: str | None) -> Pipeline:
    pipeline = tx.one(Pipeline, sql("create"), name=name, kind=kind, target=target)
    progress.create(tx, pipeline.id)
    return pipeline


def delete(tx: Transaction, pipeline_id: int) -> None:
    tx.run(sql("delete"), id=pipeline_id)


def add_generation(tx: Transaction, pipeline: Pipeline, target: str | None) -> Pipeline:
    """Number a newly saved version. A deployed pipeline keeps its target until that version is deployed."""
    return _set_and_read(
        tx,
        pipeline,
        working_generation=pipeline.working_generation + 1,
        updated_at=tx.now(),
        target=pipeline.target if pipeline.generation else target,
    )


def install_plan(
    tx: Transaction, pipeline: Pipeline, plan: Plan, *, watched: list[str], provider: str | None
) -> Pipeline:
    """Store a plan, with the copies of its fields that SQL needs. `watched` lists the columns that reach the log."""
    return _set_and_read(
        tx,
        pipeline,
        plan=as_json(plan),
        revision=pipeline.revision + 1,
        source=plan.source,
        target=plan.target,
        inputs=plan.inputs,
        child_tables=[child.table for child in plan.child_tables],
        writes_back=bool(plan.write_back),
        watched=watched,
        provider=provider,
        on_change=plan.schedule is None,
        is_grouped=plan.group is not None,
        fallback=min(pipeline.fallback, len(plan.fallbacks)),
        contract_digest=None,
    )


def restore_plan(tx: Transaction, pipeline: Pipeline, plan: Plan) -> Pipeline:
    """Replace a plan that cannot be decoded with one compiled from the same declaration."""
    return _set_and_read(
        tx, pipeline, plan=as_json(plan), revision=pipeline.revision + 1, contract_digest=None, storage_digest=None
    )


def install_workflow(tx: Transaction, pipeline: Pipeline, workflow: Workflow, generation: int) -> Pipeline:
    """Make this workflow the deployed one of a SQL pipeline or a job, and return the pipeline."""
    return _set_and_read(
        tx,
        pipeline,
        workflow=as_json(workflow),
        generation=generation,
        inputs=[watch.table for watch in workflow.watches],
        watched=[column for watch in workflow.watches for column in watch.mapping.values()],
        on_change=True,
        contract_digest=None,
    )


def deploy_generation(tx: Transaction, pipeline: Pipeline, generation: int) -> Pipeline:
    """Make this the deployed generation. Workers stamp rows with it, so they reload even if the plan is the same."""
    return _set_and_read(tx, pipeline, generation=generation, revision=pipeline.revision + 1, contract_digest=None)


def set_recipients(tx: Transaction, pipeline_id: int, notify: list[str] | None) -> None:
    """Store who is told of the pipeline's trouble. None stands for the recipients in the settings."""
    _set(tx, pipeline_id, notify=notify)


def mark_rows_stale(tx: Transaction, pipeline_id: int, generation: int | None) -> None:
    """Record that rows written before now, or by an earlier generation, were computed by another recipe."""
    _set(tx, pipeline_id, question_since=tx.now(), question_generation=generation)


def adopt_target(tx: Transaction, pipeline: Pipeline) -> Pipeline:
    """Allow the pipeline to overwrite rows of its target that Rowmill did not write."""
    return _set_and_read(tx, pipeline, adopted=True, revision=pipeline.revision + 1)


def forget_adoption(tx: Transaction, pipeline: Pipeline) -> Pipeline:
    return _set_and_read(tx, pipeline, adopted=False)


# Starting and stopping


def start(tx: Transaction, pipeline: Pipeline, environment: str) -> Pipeline:
    """Assign the pipeline to a fleet. From its first start on, changes are captured, also while it is disabled."""
    return _set_and_read(tx, pipeline, started_at=pipeline.started_at or tx.now(), environment=environment)


def enable(tx: Transaction, pipeline: Pipeline, next_firing_at: datetime | None) -> Pipeline:
    return _set_and_read(tx, pipeline, enabled=True, disabled_by=None, next_firing_at=next_firing_at)


def disable(tx: Transaction, pipeline: Pipeline, actor: str) -> None:
    _set(tx, pipeline.id, enabled=False, scanning=False, disabled_by=pipeline.disabled_by or actor)


def skip_history(tx: Transaction, pipeline: Pipeline) -> None:
    _set(tx, pipeline.id, skips_history=True, revision=pipeline.revision + 1)


def move_to_environment(tx: Transaction, pipeline_id: int, environment: str) -> None:
    _set(tx, pipeline_id, environment=environment)


def release_restored(tx: Transaction, pipeline_id: int) -> None:
    """Lift the hold on a pipeline that came with a restored copy."""
    _set(tx, pipeline_id, is_restored=False)


# Following the catalog


def request_recompile(tx: Transaction, pipeline_id: int) -> None:
    _set(tx, pipeline_id, contract_digest=None)


def request_recompile_of_readers(tx: Transaction, table: str) -> None:
    tx.run(sql("recompile_readers"), table=table)


def request_recompile_of_held(tx: Transaction) -> None:
    """Try held pipelines again, because not every cause of a hold shows in the catalog's digests."""
    tx.run(sql("recompile_held"))


def request_reconcile(tx: Transaction, pipeline_id: int) -> None:
    _set(tx, pipeline_id, storage_digest=None)


def note_catalog(
    tx: Transaction,
    pipeline_id: int,
    contract: str | None,
    storage: str | None,
    newest_table_id: int | None,
    *,
    hold_reason: str | None,
) -> None:
    """Record the digests that the pipeline was checked against, and hold or release the pipeline."""
    _set(
        tx,
        pipeline_id,
        hold_reason=hold_reason,
        contract_digest=contract,
        storage_digest=storage,
        newest_table_id=newest_table_id,
    )


def hold(tx: Transaction, pipeline_id: int, reason: str) -> None:
    _set(tx, pipeline_id, hold_reason=reason)


# Schedules and scans


def schedule_firing(tx: Transaction, pipeline_id: int, at: datetime | None) -> None:
    _set(tx, pipeline_id, next_firing_at=at)


def fire(tx: Transaction, pipeline_ids: Sequence[int], next_at: datetime | None, *, last_change_id: str) -> None:
    """Let scans take the change log up to `last_change_id`, which is SQL. Missed firings collapse into this one."""
    tx.run(sql("fire", through=last_change_id), ids=list(pipeline_ids), next=next_at)


def request_scan(tx: Transaction, pipeline_id: int, *, last_change_id: str) -> None:
    """Fire the pipeline now. A disabled pipeline works until `end_manual_scans` finds that it has caught up."""
    tx.run(sql("request_scan", through=last_change_id), id=pipeline_id)


def end_manual_scans(tx: Transaction, *, has_caught_up: str) -> None:
    """`has_caught_up` is a SQL condition on the pipeline `p`."""
    tx.run(sql("end_manual_scans", has_caught_up=has_caught_up))


def set_backpressure(tx: Transaction, pipeline_id: int, is_on: bool) -> None:
    _set(tx, pipeline_id, backpressured=is_on)


# The breaker


def pause(
    tx: Transaction, pipeline: Pipeline, cause: PauseCause, reason: str, *, probe_in: float, at_least: float
) -> bool:
    """Pause the pipeline, unless its plan has been replaced. Returns whether it was running before.

    The first probe is due in `probe_in` seconds. No probe is due for `at_least` seconds, even one already scheduled.
    """
    values = {"cause": cause, "reason": reason, "probe_in": probe_in, "at_least": at_least}
    may_fall_back = cause in ("outage", "setup") and bool(pipeline.plan and pipeline.plan.fallbacks)
    return bool(
        tx.value(sql("pause"), id=pipeline.id, revision=pipeline.revision, may_fall_back=may_fall_back, **values)
    )


def note_safe_error(tx: Transaction, pipeline_id: int, text: str | None) -> None:
    """Store why the pipeline's statement has failed, in words that quote no row."""
    _set(tx, pipeline_id, safe_error=text)


def skip_fallback(tx: Transaction, pipeline: Pipeline, reason: str) -> bool:
    """Go on from the fallback that `pipeline` asks to the next one, or to none. Returns whether it was still in use."""
    position = pipeline.asked_fallback
    next_position = position + 1 if position < len(pipeline.deployed.fallbacks) else 0
    values = {"position": position, "next": next_position, "reason": reason}
    if not tx.run(sql("skip_fallback"), id=pipeline.id, revision=pipeline.revision, **values):
        return False
    progress.forget_failures(tx, pipeline.id)
    return True


def take_probe(
    tx: Transaction, pipeline_id: int, *, seconds: float, max_seconds: float, of_statement: bool
) -> tuple[PauseCause, int] | None:
    """Take the probe that is due, and schedule the next. Returns the pause's cause and the probe's number."""
    rows = tx.tuples(
        sql("take_probe"), id=pipeline_id, seconds=seconds, max_seconds=max_seconds, of_statement=of_statement
    )
    return rows[0] if rows else None


def restart_probes(tx: Transaction, pipeline_id: int) -> None:
    """Make a paused pipeline probe at once, and start its backoff again."""
    tx.run(sql("restart_probes"), id=pipeline_id)


def retry_failed_statement(tx: Transaction, pipeline_id: int) -> None:
    """Make a pipeline probe at once if a failed statement has paused it."""
    tx.run(sql("retry_failed_statement"), id=pipeline_id)


def resume(tx: Transaction, pipeline_id: int) -> bool:
    """End the pause and forget the recent failures. Returns whether the pipeline was paused."""
    return tx.run(sql("resume"), id=pipeline_id) > 0


# Budgets


def block_on_budget(
    tx: Transaction,
    pipeline: Pipeline,
    reason: str,
    period: Literal["day", "month"],
    *,
    only_backfills: bool,
    unless: str,
) -> bool:
    """Stop claims until the period ends, unless a SQL condition on the pipeline `p` holds. Returns whether it did."""
    until = "backfill_over_budget_until" if only_backfills else "over_budget_until"
    statement = sql("block_on_budget", until=until, unless=unless)
    return tx.run(statement, id=pipeline.id, revision=pipeline.revision, reason=reason, period=period) > 0


def lift_budget_blocks(tx: Transaction, pipeline_id: int | None = None) -> None:
    """Let workers try again, for one pipeline or all. They still reserve before each call, so no limit is lifted."""
    tx.run(sql("lift_budget_blocks"), id=pipeline_id)


def lift_budget_blocks_where(tx: Transaction, condition: str) -> None:
    """Do the same for the running pipelines `p` that meet a SQL condition and that nobody has locked."""
    tx.run(sql("lift_budget_blocks_where", condition=condition))


def replace_row_failure(tx: Transaction, pipeline_id: int, text: str) -> int:
    """Replace the reason of a pause that rows have caused, which may quote one. Returns 1 if there was one."""
    return tx.run(sql("replace_row_failure"), id=pipeline_id, text=text)
