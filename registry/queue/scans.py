"""Scans, which move a pipeline's changes from the log to `pending`, or to `groups` for a pipeline that has groups."""

from datetime import timedelta
from typing import NamedTuple

from registry.capture import changes, cursors
from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.plans.grains import grain_of_image
from registry.plans.plan import Cursor
from registry.queue import backfills, floors, lookup_edits, pending
from registry.queue.groups import readiness
from registry.state import pipeline_updates
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[changes.sql, pending.sql])

EVERYTHING = 2**63 - 1


class Scanned(NamedTuple):
    is_full: bool
    # The page held a truncate, or a write whose key could not be logged. Only a reconciliation can find those rows.
    needs_reconcile: bool


def horizon(pipeline: Pipeline) -> int:
    """Return the id of the last change that is due. On a schedule, that is the last change before the latest firing."""
    return EVERYTHING if pipeline.enabled and pipeline.deployed.schedule is None else pipeline.scan_through


def has_changes_due(tx: Transaction, pipeline: Pipeline) -> bool:
    return bool(tx.value(sql("has_changes"), id=pipeline.id, through=horizon(pipeline)))


def scan(tx: Transaction, pipeline: Pipeline, most: int) -> Scanned:
    """Scan one page. The pipeline must be locked."""
    plan = pipeline.deployed
    through, rows = horizon(pipeline), min(most, plan.limits.rows_per_scan)
    if plan.group:
        is_full, needs_reconcile = readiness.scan(tx, pipeline.id, plan, plan.group, through, rows)
        is_full |= readiness.release(tx, pipeline.id, rows) == rows
    else:
        pieces = lookup_edits.scan_pieces(pipeline.id, plan)
        if floor := floors.of_log(tx, pipeline.id):
            pieces["from_floor"] = f"id >= {floor}"
        statement = sql("scan", grain=grain_of_image(plan, "image"), **pieces)
        due_since = None if through == EVERYTHING else pipeline.fired_at
        settle = timedelta(seconds=plan.settle_seconds or 0)
        ((is_full, needs_reconcile),) = tx.tuples(
            statement, id=pipeline.id, through=through, rows=rows, due_since=due_since, settle=settle
        )
    is_full |= backfills.follow_lookup_edits(tx, pipeline)
    scanned = Scanned(is_full, needs_reconcile)
    if scanned.needs_reconcile:
        pipeline_updates.request_reconcile(tx, pipeline.id)
    return scanned


def poll_cursor(tx: Transaction, pipeline: Pipeline, cursor: Cursor) -> None:
    """Poll a pipeline's cursor if a poll is due, and mark the grains that the poll asks to have rechecked."""
    recheck_since = cursors.poll(tx, pipeline, cursor)
    if recheck_since is None:
        return
    plan = pipeline.deployed
    if not plan.recipe.is_computed_in_sql:
        pending.mark_for_recheck(tx, pipeline.id, plan, recheck_since)
    else:
        backfills.reconcile(tx, pipeline)


def apply_backpressure(tx: Transaction, pipeline: Pipeline, most: int) -> bool:
    """Return whether scanning must stop. It stops at `most` live marks, and resumes at half of that."""
    backlog = pending.count_live(tx, pipeline.id, most)
    backpressured: bool = backlog > most // 2 if pipeline.backpressured else backlog >= most
    if backpressured != pipeline.backpressured:
        pipeline_updates.set_backpressure(tx, pipeline.id, backpressured)
    return backpressured


def request(tx: Transaction, pipeline: Pipeline) -> None:
    """Request a scan now. A disabled pipeline then works until it has processed the changes logged so far."""
    pipeline_updates.request_scan(tx, pipeline.id, last_change_id=changes.sql.script("last_change_id"))
    cursors.request(tx, [pipeline.id])


def end_manual_scans(tx: Transaction) -> None:
    pipeline_updates.end_manual_scans(tx, has_caught_up=sql.script("has_caught_up"))


def overgrown_logs(tx: Transaction, most: int) -> list[int]:
    """Return the pipelines whose logs hold more than `most` changes and are not being drained."""
    return tx.column(sql("overgrown_logs"), most=most)


def replace_log_with_reconcile(tx: Transaction, pipeline_id: int) -> None:
    """Empty a pipeline's log, and have its target compared with its source instead."""
    changes.purge(tx, pipeline_id)
    pipeline_updates.request_reconcile(tx, pipeline_id)
