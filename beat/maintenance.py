"""Beat's slow periodic tasks, which run on their own threads so that they never delay a tick."""

import logging
import threading
import time
from collections.abc import Callable

import psycopg

from beat import retention
from beat.answer_expiry import AnswerExpiry
from beat.catalog_checks import CatalogChecks
from beat.dead_rows import DeadRows
from beat.deleted_rows import DeletedRows
from beat.trouble_checks import TroubleChecks
from registry.capture import changes
from registry.db.database import Database
from registry.db.errors import loggable
from registry.db.statements import Statements
from registry.deployment import stalls
from registry.deployment.ownership_upkeep import Upkeep
from registry.errors import RowmillError
from registry.kinds import log_limits
from registry.kinds.follow import plans
from registry.operations import trends
from registry.queue import backfills, orphans, over_budget, pending, scans, target_checks
from registry.runs import datasets
from registry.state import pipeline_updates, samples
from registry.state.installation import require_current

sql = Statements(__file__, uses=[changes.sql, pending.sql])
log = logging.getLogger(__name__)

# A task that is slow, as a vacuum is while an old snapshot is open, takes no more than this share of the time.
_MAX_SHARE_OF_TIME = 0.1


class Maintenance:
    """Runs each task at its interval. A task that returns True has more to do, and runs again sooner."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._answer_expiry = AnswerExpiry(db)
        self._deleted_rows = DeletedRows(db)
        self.catalog = CatalogChecks(db)
        dead_rows = DeadRows(db)
        self._intervals: dict[Callable[[], bool | None], float] = {
            self.catalog.check_catalog: db.settings.catalog_seconds,
            self.catalog.hold_unreadable: db.settings.catalog_seconds,
            Upkeep(db).check: db.settings.catalog_seconds,
            self.bound_logs: db.settings.catalog_seconds,
            self.check_targets: db.settings.catalog_seconds,
            self.release_answers: db.settings.catalog_seconds,
            self.check_for_stalls: db.settings.stall_seconds / stalls.CHECKS_PER_PERIOD,
            TroubleChecks(db).check_for_trouble: db.settings.notify_seconds,
            dead_rows.vacuum: 3,
            dead_rows.update_floors: 3,
            self.take_readings: samples.READING_SECONDS,
            self.clean_up: 30,
            self.release_orphans: 30,
            self.expire: 600,
        }
        self._due = dict.fromkeys(self._intervals, 0.0)
        self._stopping = threading.Event()

    def start(self) -> None:
        # Retention reads whole targets, which must not delay the checks of the catalog.
        others = [task for task in self._intervals if task != self.expire]
        for name, tasks in ("maintenance", others), ("retention", [self.expire]):
            threading.Thread(target=self._run, args=(tasks,), name=name, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self, tasks: list[Callable[[], bool | None]]) -> None:
        while not self._stopping.is_set():
            task = min(tasks, key=self._due.__getitem__)
            began = time.monotonic()
            if self._due[task] > began:
                self._stopping.wait(self._due[task] - began)
                continue
            try:
                require_current(self._db, to_write=True)
                has_more = task()
            except (psycopg.Error, RowmillError) as error:
                log.debug("maintenance failed", extra={"task": task.__name__, "error": loggable(error)})
                has_more = True
                time.sleep(0.2)
            except BaseException:
                log.exception("maintenance failed", extra={"task": task.__name__})
                has_more = False
            self._due[task] = began + max(
                (time.monotonic() - began) / _MAX_SHARE_OF_TIME, 0 if has_more else self._intervals[task]
            )

    def bound_logs(self) -> None:
        with self._db.transaction() as tx:
            overgrown = scans.overgrown_logs(tx, self._db.settings.max_log_rows)
        for pipeline_id in overgrown:
            try:
                if log_limits.replace_with_reconcile(self._db, pipeline_id):
                    log.warning("change log replaced by a reconciliation", extra={"pipeline_id": pipeline_id})
            except psycopg.Error as error:
                log.warning("cannot bound a change log", extra={"pipeline_id": pipeline_id, "error": loggable(error)})

    def check_targets(self) -> None:
        with self._db.transaction() as tx:
            target_checks.request_for_changed(tx)

    def release_answers(self) -> None:
        with self._db.transaction() as tx:
            over_budget.unblock_answered(tx)

    def release_orphans(self) -> None:
        with self._db.transaction(bulk=True) as tx:
            if grains := orphans.release(tx):
                log.warning("took back rows that had no lease", extra={"rows": grains})

    def check_for_stalls(self) -> None:
        with self._db.transaction() as tx:
            stalls.check(tx, self._db.settings)

    def take_readings(self) -> None:
        with self._db.transaction() as tx:
            trends.take_readings(tx, self._db.settings)

    def clean_up(self) -> None:
        """Retry held pipelines, and remove what cancelled backfills, deleted pipelines and ended runs left behind."""
        with self._db.transaction() as tx:
            pipeline_updates.request_recompile_of_held(tx)
            backfills.drop_returned_marks(tx)
            deleted = tx.column(sql("deleted_pipelines"))
        for pipeline_id in deleted:
            with self._db.transaction(bulk=True) as tx:
                plans.purge_deleted(tx, pipeline_id)
        datasets.sweep(self._db)

    def expire(self) -> bool:
        """Apply the retention periods. Returns whether more is left."""
        self._deleted_rows.expire_if_due()
        return any([retention.expire(self._db), self._answer_expiry.advance()])
