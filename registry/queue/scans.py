"""From the change log to the pending set."""

from typing import NamedTuple

from registry.capture import cursors
from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.plans.grains import grain_of_image
from registry.plans.images import changes_of_the_source
from registry.queue.groups import readiness
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

EVERYTHING = 2**63 - 1


class Scanned(NamedTuple):
    is_full: bool
    # A truncate, or a write whose key could not be logged. Only a walk can tell what it did.
    needs_reconcile: bool


def horizon(pipeline: Pipeline) -> int:
    """The id of the last change that is due."""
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
        statement = sql("scan", grain=grain_of_image(plan, "image"), changes=changes_of_the_source(plan))
        due_since = None if through == EVERYTHING else pipeline.fired_at
        ((is_full, needs_reconcile),) = tx.tuples(
            statement, id=pipeline.id, through=through, rows=rows, due_since=due_since
        )
    scanned = Scanned(is_full, needs_reconcile)
    if scanned.needs_reconcile:
        pipelines.update(tx, pipeline.id, storage_digest=None)
    return scanned


def apply_backpressure(tx: Transaction, pipeline: Pipeline, most: int) -> bool:
    """Scanning stops at `most` pending rows and starts again at half of that, so that it does not flap."""
    backlog = tx.value(sql("backlog"), id=pipeline.id, most=most)
    backpressured: bool = backlog > most // 2 if pipeline.backpressured else backlog >= most
    if backpressured != pipeline.backpressured:
        pipelines.update(tx, pipeline.id, backpressured=backpressured)
    return backpressured


def request(tx: Transaction, pipeline: Pipeline) -> None:
    """A manual scan: a firing out of turn, which also lets a disabled pipeline work until it has served it."""
    tx.run(sql("request"), id=pipeline.id)
    cursors.request(tx, [pipeline.id])


def end_manual_scans(tx: Transaction) -> None:
    tx.run(sql("end_manual_scans"))


def overgrown_logs(tx: Transaction, most: int) -> list[int]:
    return tx.column(sql("overgrown_logs"), most=most)


def replace_log_with_reconcile(tx: Transaction, pipeline_id: int) -> None:
    tx.run("DELETE FROM rowmill.changes WHERE pipeline_id = %(id)s", id=pipeline_id)
    pipelines.update(tx, pipeline_id, storage_digest=None)
