"""Refreshes: SQL enrichments, rollups and cursor polls. PostgreSQL does the work, and a thread waits for it."""

import time
from contextlib import suppress

import psycopg

from registry.capture.repeated_keys import REPEATED_KEY
from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.db.errors import CONFLICTS, DATABASE_ERRORS, is_disconnect, safe_message, server_message
from registry.deployment import drift
from registry.errors import Busy, Unreachable
from registry.kinds.follow import refresh
from registry.queue import breaker
from registry.state import failures, pipeline_updates, pipelines, progress
from registry.state.leases import Lease, Offer
from registry.state.pipelines import Pipeline
from registry.transforms.transform import RefreshFailed
from workers.context import WorkerContext

# A refresh gives up its thread after this long, so that a long first load does not keep other pipelines waiting.
_TIME_SLICE_SECONDS = 5


class Refresher:
    """Runs refreshes, and pauses a pipeline whose statement fails."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._db = context.db

    def abandon(self) -> None:
        """Cancel the statements that this worker's refreshes are running."""
        with suppress(*DATABASE_ERRORS), self._db.transaction() as tx:
            refresh.cancel_statements(tx, self._context.process.id)

    def refresh(self, lease: Lease, offer: Offer) -> None:
        """Refresh the pipeline step by step, until it is up to date or its time slice is used up."""
        assert offer.pipeline_id
        deadline = time.monotonic() + _TIME_SLICE_SECONDS
        while self._step(lease, offer.pipeline_id) and self._context.takes_work and time.monotonic() < deadline:
            pass

    def _step(self, lease: Lease, pipeline_id: int) -> bool:
        """Run one step of the refresh. Return whether another step should follow."""
        db = self._db
        with db.transaction() as tx:
            pipeline = pipelines.by_id(tx, pipeline_id)
            if not pipeline or not pipeline.active:
                return False
            if pipeline.pause_cause == "statement" and not breaker.take_probe(
                tx, db.settings, pipeline_id, of_statement=True
            ):
                return False
        try:
            return self._step_or_follow_catalog(lease, pipeline)
        except (*CONFLICTS, Busy):
            pass  # The pipeline is not at fault, and beat offers the refresh again.
        except RefreshFailed as error:
            self._pause(pipeline, str(error), safe_message(error))
        except psycopg.errors.QueryCanceled:
            if not self._context.is_stopping:
                reason = f"its statement was cancelled; sql_timeout_seconds is {db.settings.sql_timeout_seconds:g}"
                self._pause(pipeline, reason, reason)
        except psycopg.Error as error:
            if is_disconnect(error):
                raise
            self._pause(pipeline, _cause(error), safe_message(error))
        except Unreachable:
            raise
        except Exception as error:
            failures.write_to_log(pipeline_id, "refresh", error)
            self._pause(pipeline, failures.describe(error), safe_message(error))
        return False

    def _step_or_follow_catalog(self, lease: Lease, pipeline: Pipeline) -> bool:
        try:
            return refresh.step(self._db, self._context.process.id, lease, pipeline)
        except (refresh.RefreshOutdated, psycopg.errors.UndefinedTable):
            drift.follow(self._db, pipeline.id, seconds=0)
            return False

    def _pause(self, pipeline: Pipeline, reason: str, safe_reason: str | None) -> None:
        with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            breaker.open_(tx, self._db.settings, pipeline, "statement", reason)
            pipeline_updates.note_safe_error(tx, pipeline.id, safe_reason)
            progress.note_error(tx, pipeline.id, reason)


def _cause(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.CardinalityViolation):
        return REPEATED_KEY
    return server_message(error)
