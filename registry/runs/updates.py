"""Queues a run for each partition that a source's changes have touched."""

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, as_json
from registry.queue import scans
from registry.runs import runs
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[changes.sql])

_PAGE = 100_000


def start_runs(tx: Transaction, pipeline: Pipeline) -> bool:
    """Turn a page of the change log into runs.

    The pipeline must be locked. Returns False if too many runs are queued already.
    """
    assert pipeline.workflow
    if tx.value(sql("queued"), id=pipeline.id) >= runs.MAX_QUEUED_RUNS:
        return False
    mappings = [watch.mapping for watch in pipeline.workflow.watches]
    for via, values in tx.tuples(
        sql("touched"), id=pipeline.id, through=scans.EVERYTHING, rows=_PAGE, mappings=as_json(mappings)
    ):
        if via < len(mappings):
            source = TableName.parse(pipeline.workflow.watches[via].table)
            runs.trigger(tx, pipeline, "change", f"update:{source}", {k: v for k, v in values.items() if v is not None})
    return True
