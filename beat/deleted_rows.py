"""Removing what is kept of deleted rows, once `deleted_row_retention_days` have passed.

Deleting a row costs the fleet almost nothing. Instead a periodic pass compares what is stored with the keys that each
source has. That also covers truncates, dropped partitions, and pipelines that are stopped or deleted.
"""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import psycopg

from registry.db.database import Database, Transaction
from registry.db.errors import is_lock_timeout, is_outage, loggable
from registry.erasure import former_plans, orphaned_answers, reach, traces
from registry.erasure.former_plans import Follower
from registry.queue import upkeep
from registry.spend import origins

log = logging.getLogger(__name__)

# Two passes a day, at the default retention of seven days.
_PASSES_PER_RETENTION = 14


class DeletedRows:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._retention = timedelta(days=db.settings.deleted_row_retention_days)
        self._interval = self._retention / _PASSES_PER_RETENTION
        self._next_pass_at = 0.0

    def expire_if_due(self) -> None:
        """Run a pass if one is due. A pass that met a locked table is repeated at the next call."""
        began = time.monotonic()
        if began >= self._next_pass_at and self.run_pass():
            self._next_pass_at = began + self._interval.total_seconds()

    def run_pass(self) -> bool:
        """Return whether the pass was complete."""
        # What would be too old at the next pass goes now.
        age = self._retention - self._interval
        with self._db.transaction(bulk=True) as tx:
            followers, payers = former_plans.followers(tx), orphaned_answers.payers(tx)
            built_in_runs = set(reach.built_in_runs(tx))
        deployed = [each for each in followers if not each.is_former]
        plans = {table: each.plan for each in deployed for table in each.plan.written_tables}
        is_complete = True
        for follower in deployed:
            for expire in traces.EXPIRERS:
                is_complete &= self._attempt(follower, partial(_call, expire, follower, age))
        for follower in filter(orphaned_answers.stores_answers, followers):
            # Of several plans under one name, the first is the deployed or the newest one.
            if follower.pipeline.name in payers:
                if payers.pop(follower.pipeline.name) and follower.has_written and not follower.is_former:
                    is_complete &= self._attempt(follower, partial(upkeep.request, pipeline_id=follower.pipeline.id))
                mixes_rows = reach.mixes_rows(follower.plan, plans, built_in_runs)
                update = partial(orphaned_answers.update, follower=follower, mixes_rows=mixes_rows)
                is_complete &= self._attempt(follower, update)
        if not (is_complete and self._delete_answers(deployed, age)):
            return False
        with self._db.transaction(bulk=True) as tx:
            while origins.expire(tx, 2 * self._retention):
                pass
            former_plans.expire(tx)
        return True

    def _delete_answers(self, deployed: list[Follower], age: timedelta) -> bool:
        with self._db.transaction(bulk=True) as tx:
            if not orphaned_answers.are_due(tx, timedelta(0)):
                return True
        for follower in filter(orphaned_answers.stores_answers, deployed):
            if not self._attempt(
                follower, partial(orphaned_answers.spare_used, follower=follower, may_read_views=False)
            ):
                return False
        with self._db.transaction(bulk=True) as tx:
            if deleted := orphaned_answers.delete_due(tx, age):
                log.info("deleted the answers of deleted rows", extra={"answers": deleted})
        return True

    def _attempt(self, follower: Follower, work: Callable[[Transaction], object]) -> bool:
        """Return False if a lock was in the way. A pipeline that cannot be read at all must not hold up the others."""
        try:
            with self._db.transaction(bulk=True) as tx:
                work(tx)
        except psycopg.Error as error:
            if is_outage(error):
                raise
            fields = {"pipeline": follower.pipeline.name, "error": loggable(error)}
            log.warning("cannot tell which rows are deleted", extra=fields)
            return not is_lock_timeout(error)
        return True


def _call(
    expire: Callable[[Transaction, Follower, timedelta], None], follower: Follower, age: timedelta, tx: Transaction
) -> None:
    expire(tx, follower, age)
