"""Detecting what other people do to a target on which the fleet may not put triggers.

A check is requested by `wait`, and whenever PostgreSQL's statistics show updated or deleted rows. The check looks for
an enrichment's missing and extra keys, or compares a rollup with its checksum. A reconciliation repairs any difference.
"""

import psycopg

from registry.db.database import Transaction
from registry.db.errors import ROW_ERRORS
from registry.db.statements import Statements, comma_separated, quoted
from registry.plans.plan import Plan
from registry.queue import backfills, differences
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


def follow_plan(tx: Transaction, pipeline_id: int, plan: Plan) -> None:
    """Start or stop checking a pipeline's target, as its plan requires."""
    tx.run(sql("start" if plan.checks_target else "stop"), id=pipeline_id)


def request(tx: Transaction, pipeline_id: int) -> None:
    """Request a check now. This does nothing for a target that has triggers."""
    tx.run(sql("request"), id=pipeline_id)


def request_for_changed(tx: Transaction) -> None:
    """Request a check of each target whose statistics show new updates or deletes."""
    tx.run(sql("request_for_changed"))


def check_if_due(tx: Transaction, pipeline: Pipeline) -> None:
    """Check the target if that is due and no backfill runs, and start a reconciliation if the check fails."""
    is_backfilling: bool | None = tx.value(sql("due"), id=pipeline.id)
    if is_backfilling is None:
        return
    if is_backfilling:
        tx.run(sql("postpone"), id=pipeline.id)
        return
    check = _has_every_key if pipeline.deployed.recipe.is_keyed_by_source else matches_checksum
    is_whole = check(tx, pipeline)
    if not is_whole:
        backfills.reconcile(tx, pipelines.by_id(tx, pipeline.id, lock=True) or pipeline)
    tx.run(sql("done"), id=pipeline.id)


def matches_checksum(tx: Transaction, pipeline: Pipeline) -> bool:
    """Whether a rollup's target is as its last refresh left it."""
    return bool(tx.value(sql("matches_checksum", checksum=_checksum(pipeline.deployed)), id=pipeline.id))


def store_checksum(tx: Transaction, pipeline: Pipeline) -> None:
    tx.run(sql("store_checksum", checksum=_checksum(pipeline.deployed)), id=pipeline.id)


def _checksum(plan: Plan) -> str:
    columns = [*(output.column for output in plan.recipe.outputs), "_state", "_generation"]
    return sql.script("checksum", target=plan.target, columns=comma_separated(f"t.{quoted(name)}" for name in columns))


def _has_every_key(tx: Transaction, pipeline: Pipeline) -> bool:
    plan = pipeline.deployed
    query = differences.by_grain(plan, differences.eligible_grains(plan), "false")
    try:
        with tx.savepoint():
            return not tx.value(
                f"SELECT EXISTS (SELECT FROM ({query}) difference WHERE kind <> 'different')", id=pipeline.id
            )
    except (*ROW_ERRORS, psycopg.errors.QueryCanceled):
        # A reconciliation reads a page at a time, and can isolate the row on which the filter fails.
        return False
