"""Turns the changes of watched tables into runs: one for each partition that they have touched, or one in all.

Changes stay in the log until their run may start, so a wait needs no state of its own.
"""

from datetime import timedelta

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, as_json
from registry.plans.workflow import Workflow
from registry.queue import backlog, scans
from registry.runs import runs
from registry.state import pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[changes.sql])

_PAGE = 100_000
# Under steady writes, a table is never quiet and a pipeline is never idle. A run then starts once its oldest change has
# waited this many times `settle`, or has waited this long for a pipeline that is less than this far behind.
_MAX_SETTLES = 10
_CLOSE_ENOUGH = timedelta(minutes=1)


def start_runs(tx: Transaction, pipeline: Pipeline) -> bool:
    """Turn a page of the change log into runs.

    The pipeline must be locked. Returns False if the changes must wait, or too many runs are queued already.
    """
    assert pipeline.workflow
    if tx.value(sql("queued"), id=pipeline.id) >= runs.MAX_QUEUED_RUNS or _must_wait(
        tx, pipeline.id, pipeline.workflow
    ):
        return False
    mappings = [watch.mapping for watch in pipeline.workflow.watches]
    for via, values in tx.tuples(
        sql("touched"), id=pipeline.id, through=scans.EVERYTHING, rows=_PAGE, mappings=as_json(mappings)
    ):
        if awaited := pipeline.workflow.awaits:
            runs.trigger(tx, pipeline, "after", f"pipeline:{awaited}")
        elif via < len(mappings):
            source = TableName.parse(pipeline.workflow.watches[via].table)
            runs.trigger(tx, pipeline, "change", f"update:{source}", {k: v for k, v in values.items() if v is not None})
    return True


def note_unseen_changes(tx: Transaction, pipeline: Pipeline) -> None:
    """Have the pipeline run, because its tables may have changed while no trigger was logging that."""
    assert pipeline.workflow
    if all(watch.logs_once for watch in pipeline.workflow.watches):
        changes.log_unknown(tx, pipeline.id)
    elif not pipeline.workflow.parameters:
        runs.trigger(tx, pipeline, "change", "update")


def _must_wait(tx: Transaction, pipeline_id: int, workflow: Workflow) -> bool:
    if not (workflow.settle_seconds or workflow.awaits):
        return False
    ((oldest, newest, now),) = tx.tuples(sql("span"), id=pipeline_id)
    if oldest is None:
        return False
    if workflow.awaits:
        awaited = pipelines.find(tx, workflow.awaits)
        # Work that arrives between these two statements counts too.
        before = now - _CLOSE_ENOUGH if now - oldest > _CLOSE_ENOUGH else now + _CLOSE_ENOUGH
        return awaited is not None and backlog.is_behind(tx, awaited.id, before)
    settle = timedelta(seconds=workflow.settle_seconds or 0)
    return bool(now - newest < settle and now - oldest < _MAX_SETTLES * settle)
