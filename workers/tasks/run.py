"""Executing a run of a SQL pipeline or a job under its lease. All of this blocks."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.db.errors import (
    CONFLICTS,
    DATABASE_ERRORS,
    ReadOnlyServer,
    is_disconnect,
    message_for_user,
    safe_message,
)
from registry.errors import Invalid, RowmillError, Unreachable
from registry.kinds import registered
from registry.kinds.run_host import RunHost
from registry.kinds.run_kind import RunDeclaration, RunKind
from registry.operations.job_control import JobControl
from registry.queue.chunks import MAX_CRASHES
from registry.runs import runs
from registry.runs.leased_run import MAX_RETRIES, LeasedRun, RunOutcome, Snooze
from registry.runs.run_limiter import Cancelled, Interrupted, RunLimiter, Stopped
from registry.runs.states import RunState
from registry.settings.model import Queue
from registry.state import console, failures, pipelines
from registry.state.leases import Lease, Offer
from workers.context import WorkerContext

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.25


class Runner:
    """Takes a run, executes it while watching for a reason to stop, and records how it ended."""

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._db = context, context.db
        self._is_abandoned = False
        registered.load_all()

    def abandon(self) -> None:
        """Interrupt the runs in progress, so that they go back to the database for another worker."""
        self._is_abandoned = True

    def serve(self, lease: Lease, offer: Offer) -> None:
        with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            run = runs.take(tx, lease)
            if run is None or (pipeline := pipelines.by_id(tx, run.pipeline_id)) is None:
                return
            kind = registered.load_run_kind(pipeline.kind)
            try:
                declaration: RunDeclaration = kind.parse(pipelines.version(tx, pipeline, run.generation))
            except Invalid as invalid:
                reason = pipelines.unreadable_reason("declaration", str(invalid.problems[0]))
                runs.note_safe_error(tx, run.id, reason)
                runs.finish(tx, run, "failed", reason)
                return
            console_url = console.url(tx, self._db.settings)
        limiter = RunLimiter(self._db.settings, declaration.limits, seconds_used=run.seconds or 0)
        leased_run = LeasedRun(self._db, lease, run, limiter, console_url)
        outcome = self._attempt(kind, leased_run, declaration, offer.queue)
        with suppress(Interrupted), leased_run.transaction() as tx:
            if isinstance(outcome, Snooze):
                seconds = kind.snooze_seconds(leased_run, outcome.seconds)
                runs.snooze(tx, run, seconds, is_retry=outcome.is_retry, queue=outcome.queue)
                return
            if outcome.state == "failed":
                runs.note_safe_error(tx, run.id, outcome.safe_message)
            if kind.defer_end(tx, leased_run, declaration, outcome):
                runs.snooze(tx, run, 0, queue="default")
                return
            runs.finish(tx, run, outcome.state, outcome.message)
            log.info("run ended", extra={"pipeline": run.pipeline, "run": run.id, "state": outcome.state})
        kind.clean_up(self._db)

    def _attempt(
        self, kind: RunKind[Any], leased_run: LeasedRun, declaration: RunDeclaration, queue: Queue
    ) -> RunOutcome | Snooze:
        run = leased_run.run
        try:
            if outcome := kind.committed_outcome(leased_run):
                return outcome
            if run.cancelled_by:
                raise Cancelled(f"cancelled by {run.cancelled_by}")
            if run.crashes >= MAX_CRASHES:
                raise Stopped(f"{run.crashes} workers died while they had this run")
            host = RunHost(lambda: self._context.takes_work, self._watching, JobControl(self._db, run.pipeline), queue)
            with self._watching(leased_run):
                return kind.run(leased_run, declaration, host)
        except (Interrupted, ReadOnlyServer):
            return Snooze(0)
        except CONFLICTS:
            return Snooze(1)
        except (RowmillError, psycopg.Error) as error:
            if is_disconnect(error):
                raise
            if isinstance(error, Unreachable) and run.retries < MAX_RETRIES:
                return leased_run.retry()
            state: RunState = "cancelled" if isinstance(error, Cancelled) else "failed"
            return RunOutcome(state, message_for_user(error), safe_message(error))
        except Exception as error:
            log.exception("run failed", extra={"pipeline": run.pipeline, "run": run.id})
            return RunOutcome("failed", failures.describe(error), failures.describe(error))

    @contextmanager
    def _watching(self, leased_run: LeasedRun) -> Iterator[None]:
        """During the block, a thread stops the run if it is cancelled, exceeds a limit or loses its lease."""

        def watch() -> None:
            while not has_ended.wait(_WATCH_SECONDS):
                try:
                    with suppress(*DATABASE_ERRORS), self._db.transaction() as tx:
                        standing = runs.cancellation(tx, leased_run.lease)
                        if self._is_abandoned or not standing:
                            raise Interrupted
                        if standing[0]:
                            raise Cancelled(f"cancelled by {standing[0]}")
                    leased_run.limiter.check()
                except Stopped as reason:
                    leased_run.limiter.stop(reason)

        has_ended = threading.Event()
        watcher = threading.Thread(target=watch, name="watcher", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            has_ended.set()
            # Otherwise a cancel request that is still on its way could hit the connection's next statement.
            watcher.join()
