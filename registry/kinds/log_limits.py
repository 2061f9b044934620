"""The bound on a change log that nothing drains."""

from registry.capture import changes
from registry.db.database import Database
from registry.plans.plan import Rollup
from registry.queue import scans
from registry.state import pipelines
from registry.transforms.rollup.history import History


def replace_with_reconcile(db: Database, pipeline_id: int) -> bool:
    """Empty the log, and have the source compared with the target instead. Returns whether the log was emptied."""
    with db.transaction(bulk=True) as tx:
        # What is taken from the log and what is deleted from it must be the same changes.
        tx.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        pipeline = pipelines.by_id(tx, pipeline_id)
        if pipeline is None:
            return False
        if pipeline.workflow:
            # Its log names the partitions to run for, which no walk could tell. Naming each once is enough.
            changes.drop_repeats(tx, pipeline_id)
            if pipeline_id not in scans.overgrown_logs(tx, db.settings.max_log_rows):
                return False
        elif isinstance(recipe := pipeline.deployed.recipe, Rollup) and recipe.keeps_history:
            # A walk cannot find a row that came and went, so the history takes the log first.
            history = History(tx, pipeline, recipe)
            if history.needs_log_to_start():
                return False
            history.take_log()
        scans.replace_log_with_reconcile(tx, pipeline_id)
    return True
