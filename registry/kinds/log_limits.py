"""Limiting the size of a change log that nothing consumes, such as a paused pipeline's."""

from registry.capture import changes
from registry.db.database import Database
from registry.queue import scans
from registry.state import pipelines
from registry.transforms.registered import transform_of


def replace_with_reconcile(db: Database, pipeline_id: int) -> bool:
    """Empty the log, and have the source compared with the target instead. Returns whether the log was emptied."""
    with db.transaction(bulk=True) as tx:
        # The transform must see exactly the changes that are then deleted.
        tx.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        pipeline = pipelines.by_id(tx, pipeline_id)
        if pipeline is None:
            return False
        if pipeline.workflow:
            # A workflow's log holds the values to run with, which no backfill could find. Only repeats can be dropped.
            changes.drop_repeats(tx, pipeline_id)
            if pipeline_id not in scans.overgrown_logs(tx, db.settings.max_log_rows):
                return False
        elif not transform_of(pipeline.deployed).release_log(tx, pipeline):
            return False
        scans.replace_log_with_reconcile(tx, pipeline_id)
    return True
