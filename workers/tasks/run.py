"""Holding a run: taking it, watching for whatever must stop it, and deciding what its end means. It blocks."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from registry.db.database import OWN_LOCK_TIMEOUT_MS, ReadOnlyServer, explain, is_disconnect
from registry.errors import Invalid, RowmillError, Unreachable
from registry.kinds.job import running
from registry.kinds.job.declaration import Job
from registry.kinds.parsing import parse_declaration
from registry.kinds.sql import running as sql_runs
from registry.kinds.sql.declaration import SqlPipeline
from registry.queue.chunks import GUILTY_CRASHES
from registry.runs import datasets, runs
from registry.runs.leased_run import MAX_RETRIES, End, Later, Tenure
from registry.runs.run_limiter import Allowance, Cancelled, Interrupted, Stopped
from registry.state import failures, pipelines
from registry.state.leases import Lease, Offer
from registry.tables.workspace import CLASHES
from workers.context import Shop

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.25


class Runner:
    def __init__(self, shop: Shop) -> None:
        self._shop, self._db = shop, shop.db
        self.is_abandoned = False

    def serve(self, lease: Lease, _: Offer) -> None:
        with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            run = runs.take(tx, lease)
            if run is None or (pipeline := pipelines.by_id(tx, run.pipeline_id)) is None:
                return
            try:
                declaration = parse_declaration(pipelines.version(tx, pipeline, run.generation))
            except Invalid as invalid:
                runs.finish(tx, run, "failed", pipelines.unreadable_reason("declaration", str(invalid.problems[0])))
                return
        assert isinstance(declaration, SqlPipeline | Job)
        tenure = Tenure(
            self._db, lease, run, Allowance(self._db.settings, declaration.limits, seconds_used=run.seconds or 0)
        )
        outcome = self._attempt(tenure, declaration)
        with suppress(Interrupted), tenure.transaction() as tx:
            if isinstance(outcome, Later):
                # A job's step may have more time than its run, and has cut its own wait to that.
                most = outcome.seconds if isinstance(declaration, Job) else tenure.allowance.seconds_left
                runs.put_aside(tx, run, min(outcome.seconds, most), is_retry=outcome.is_retry)
                return
            if isinstance(declaration, Job) and running.defer_failure(tx, run, declaration, outcome):
                runs.put_aside(tx, run, 0)
                return
            runs.finish(tx, run, *outcome)
            log.info("run ended", extra={"pipeline": run.pipeline, "run": run.id, "state": outcome.state})
        if isinstance(declaration, Job):
            datasets.sweep(self._db)

    def _attempt(self, tenure: Tenure, declaration: SqlPipeline | Job) -> End | Later:
        run = tenure.run
        try:
            if run.published is not None:
                return sql_runs.conclude(tenure, run.published)
            if run.cancelled_by:
                raise Cancelled(f"cancelled by {run.cancelled_by}")
            if run.crashes >= GUILTY_CRASHES:
                raise Stopped(f"{run.crashes} workers died while they had this run")
            with self._watching(tenure):
                if isinstance(declaration, Job):
                    return running.carry_on(tenure, declaration, lambda: self._shop.takes_work, self._watching)
                return sql_runs.carry_out(tenure, declaration)
        except (Interrupted, ReadOnlyServer):
            return Later(0)
        except CLASHES:
            return Later(1)
        except (RowmillError, psycopg.Error) as error:
            if isinstance(error, psycopg.Error) and is_disconnect(error):
                raise
            if isinstance(error, Unreachable) and run.retries < MAX_RETRIES:
                return tenure.retry()
            message = explain(error) if isinstance(error, psycopg.Error) else str(error)
            return End("cancelled" if isinstance(error, Cancelled) else "failed", message)
        except Exception as error:
            log.exception("run failed", extra={"pipeline": run.pipeline, "run": run.id})
            return End("failed", failures.describe(error))

    @contextmanager
    def _watching(self, tenure: Tenure) -> Iterator[None]:
        def watch() -> None:
            while not has_ended.wait(_WATCH_SECONDS):
                try:
                    with suppress(psycopg.Error, Unreachable), self._db.transaction() as tx:
                        standing = runs.standing(tx, tenure.lease)
                        if self.is_abandoned or not standing:
                            raise Interrupted
                        if standing[0]:
                            raise Cancelled(f"cancelled by {standing[0]}")
                    tenure.allowance.check()
                except Stopped as reason:
                    tenure.allowance.stop(reason)

        has_ended = threading.Event()
        watcher = threading.Thread(target=watch, name="watcher", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            has_ended.set()
            # A cancel that is still on its way must not meet the connection's next statement.
            watcher.join()
