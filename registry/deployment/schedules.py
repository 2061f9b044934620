"""Firing the pipelines that run on a schedule."""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache

import msgspec

from registry.capture import changes, cursors
from registry.db.database import Transaction
from registry.db.errors import is_lock_timeout, is_outage
from registry.db.statements import Statements
from registry.languages.cron import Schedule
from registry.plans.firings import next_firing
from registry.runs import runs
from registry.state import failures, pipeline_updates, pipelines, progress

sql = Statements(__file__)

# The delay before a firing that failed is tried again.
_RETRY_DELAY = timedelta(seconds=10)


def fire_due(tx: Transaction) -> None:
    """Fire every pipeline whose time has come. A firing that fails is tried again, and does not delay the others."""
    by_next_firing: defaultdict[datetime | None, list[int]] = defaultdict(list)
    cached_next_firing = cache(next_firing)
    for pipeline_id, schedule, now, is_workflow in tx.tuples(sql("due")):
        try:
            next_at = cached_next_firing(msgspec.convert(schedule, Schedule), now)
            if is_workflow:
                _queue_run(tx, pipeline_id)
        except Exception as error:
            if is_outage(error) or is_lock_timeout(error):
                raise
            failures.write_to_log(pipeline_id, "firing", error)
            progress.note_error(tx, pipeline_id, f"firing: {failures.describe(error)}")
            pipeline_updates.schedule_firing(tx, pipeline_id, now + _RETRY_DELAY)
        else:
            by_next_firing[next_at].append(pipeline_id)
    for next_at, ids in by_next_firing.items():
        cursors.request(tx, ids)
        pipeline_updates.fire(tx, ids, next_at, last_change_id=changes.sql.script("last_change_id"))


def _queue_run(tx: Transaction, pipeline_id: int) -> None:
    with tx.savepoint():
        if pipeline := pipelines.by_id(tx, pipeline_id):
            pipeline.require_readable()
            runs.trigger(tx, pipeline, "schedule", "schedule")
