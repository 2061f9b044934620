"""Taking a batch's next step: sending it, finding out whether it was sent, or collecting it. All of this blocks."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Transaction
from registry.db.errors import is_outage
from registry.errors import RowmillError, Unreachable
from registry.providers.batch_api import RemoteBatch
from registry.providers.faults import Fault
from registry.queue import backfills
from registry.queue.batches import batches, lifecycle, requests, staging
from registry.queue.batches.batches import MAX_PARKED, Batch
from registry.state import failures, leases, progress
from registry.state.leases import Lease, Offer
from registry.subprocesses.temporary import temporary_folder
from workers.batches.client import CLOCK_SKEW_SECONDS, NOT_FOUND, BatchApiError, BatchClient
from workers.batches.results import result_reader
from workers.context import WorkerContext

log = logging.getLogger(__name__)

_FILLING_SECONDS = 0.2
# No provider keeps results for longer.
_RESULTS_KEPT = timedelta(days=30)
# After a set-up fault, this many poll intervals are waited. It lasts until somebody acts, and each try uploads a batch.
_SETUP_POLLS = 10
# Results stay at the provider for this many poll intervals after they were stored. If a failover loses the commits that
# stored them, they are then collected again, and not bought again.
_KEPT_POLLS = 10
_DELETE_RETRIES = Retrying(
    retry=retry_if_exception_type(BatchApiError), stop=stop_after_attempt(3), wait=wait_exponential(0.5), reraise=True
)


class _LeaseLost(Exception):
    """The batch's lease is no longer held, so another worker may be taking the same step."""


class BatchPoller:
    """Handles the leases on batches."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def visit(self, lease: Lease, _: Offer) -> None:
        """Take the next step of the leased batch. A failure is recorded as its pipeline's last error."""
        with self._context.db.transaction() as tx:
            batch = batches.leased(tx, lease)
        try:
            if batch:
                _BatchStep(self._context, lease, batch).run()
        except _LeaseLost:
            pass
        except Exception as error:
            if is_outage(error):
                raise
            # The lease names no pipeline, so the error is recorded here. Every step can be retried, as it is after a
            # crash.
            assert batch
            failures.record(self._context.db, batch.pipeline_id, "batch", error)
            with self._context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                batches.poll_after(tx, batch.id, self._context.settings.batch_poll_seconds)


class _BatchStep:
    """A single step of a batch, under one lease."""

    def __init__(self, context: WorkerContext, lease: Lease, batch: Batch) -> None:
        self._context, self._lease, self._batch = context, lease, batch
        self._poll_seconds = context.settings.batch_poll_seconds
        # A restored copy may collect what the original sent, but neither sends nor cancels on its behalf.
        self._is_own_environment = batch.environment == context.settings.environment
        self._may_be_out = batch.state != "filling"

    def run(self) -> None:
        batch = self._batch
        if batch.state == "filling" and not (batch.is_wanted and batch.may_be_sent and self._is_own_environment):
            with self._fenced() as tx:
                lifecycle.end(tx, batch)
        elif batch.state == "filling" and batch.expects_more:
            self._poll_after(_FILLING_SECONDS)
        else:
            try:
                provider = self._context.settings.provider(batch.recipe.provider)
                with closing(BatchClient(provider, staging.embedding_api_of(provider, batch.recipe))) as client:
                    {"filling": self._send, "sending": self._trace, "out": self._poll}[batch.state](client)
            except Unreachable:
                raise
            except RowmillError as error:
                self._failed(Fault("setup", f"on a worker, {error}"))
            except BatchApiError as error:
                self._failed(error.fault)

    @contextmanager
    def _fenced(self) -> Iterator[Transaction]:
        with self._context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            if not leases.fence(tx, [self._lease]):
                raise _LeaseLost
            yield tx

    def _poll_after(self, seconds: float) -> None:
        with self._fenced() as tx:
            batches.poll_after(tx, self._batch.id, seconds)

    def _send(self, client: BatchClient) -> None:
        """Upload and create the batch.

        No provider takes an idempotency key. So the attempt is recorded first, and after a doubtful outcome the batch
        is traced instead of being sent again.
        """
        batch = self._batch
        with self._fenced() as tx:
            batches.seal(tx, batch.id)
        with temporary_folder() as folder, NamedTemporaryFile(prefix="rowmill-batch-", dir=folder) as file:
            file.writelines(client.api.encode(self._calls()))
            file.flush()
            upload_id = client.upload(Path(file.name), batch.token)
            with self._fenced() as tx:
                still_exists = batches.note_sending(tx, batch.id, upload_id)
            if not still_exists:
                return self._delete_stored(client, None, upload_id)
            self._may_be_out = True
            if not self._context.holds_leases:
                raise _LeaseLost
            try:
                remote = client.create(Path(file.name), batch.token, upload_id)
            except BatchApiError as error:
                self._may_be_out = error.fault.maybe_billed
                if not self._may_be_out:
                    self._delete_stored(client, None, upload_id)
                raise
        return self._note_out(remote)

    def _delete_stored(self, client: BatchClient, remote: RemoteBatch | None, upload_id: str | None) -> None:
        """Delete users' rows and their answers at the provider. A failure must not hold up the rows that wait."""
        if not self._is_own_environment:
            return
        try:
            for attempt in _DELETE_RETRIES.copy():
                with attempt:
                    client.delete_stored(remote, upload_id)
        except BatchApiError as error:
            batch = self._batch
            reason = f"the files of a batch stay at {batch.recipe.provider} until they expire: {error.fault.summary}"
            log.warning("batch not deleted", extra={"pipeline": batch.pipeline, "reason": reason})
            with self._fenced() as tx:
                progress.note_error(tx, batch.pipeline_id, reason)

    def _calls(self) -> Iterator[tuple[str, bytes]]:
        after = None
        while True:
            with self._fenced() as tx:
                page = requests.bodies(tx, self._batch.id, after)
            if not page:
                return
            yield from ((f"{self._batch.token}-{call}", body.encode()) for call, body in page)
            after = page[-1][0]

    def _note_out(self, remote: RemoteBatch) -> None:
        with self._fenced() as tx:
            batches.note_out(tx, self._batch.id, remote.id)
            batches.poll_after(tx, self._batch.id, 0 if remote.phase == "ended" else self._poll_seconds)
        log.info("batch sent", extra={"pipeline": self._batch.pipeline, "batch": remote.id})

    def _trace(self, client: BatchClient) -> None:
        """Look at the provider for a batch that may have been sent.

        The batch counts as never sent only after a request that was still under way would have timed out.
        """
        batch = self._batch
        assert batch.sent_at
        with self._fenced() as tx:
            known = batches.known_remote_ids(tx)
        is_undecided = False
        for remote in client.created_since(batch.sent_at.timestamp() - CLOCK_SKEW_SECONDS):
            is_ours = remote.id not in known and client.is_ours(remote, batch.token, batch.calls)
            if is_ours:
                return self._note_out(remote)
            # A batch that was created later than this is somebody else's, and must not prolong the wait.
            latest = (batch.missed_at or batch.now).timestamp() + client.provider.timeout_seconds + CLOCK_SKEW_SECONDS
            if is_ours is None and remote.created_at <= latest:
                is_undecided = True
        missed_for = (batch.now - (batch.missed_at or batch.now)).total_seconds()
        if not is_undecided and missed_for >= client.provider.timeout_seconds:
            self._delete_stored(client, None, batch.upload_id)
            with self._fenced() as tx:
                return lifecycle.end(tx, batch)
        with self._fenced() as tx:
            batches.note_missed(tx, batch.id)
            return batches.poll_after(tx, batch.id, self._poll_seconds)

    def _poll(self, client: BatchClient) -> None:
        batch = self._batch
        assert batch.remote_id
        remote = client.get(batch.remote_id)
        if batch.is_collected:
            self._delete_stored(client, remote, batch.upload_id)
            with self._fenced() as tx:
                return lifecycle.end(tx, batch)
        if remote is None:
            return self._end_deleted(client, None)
        if remote.phase == "ended":
            try:
                return self._collect(client, remote)
            except BatchApiError as error:
                if error.fault != NOT_FOUND:
                    raise
                return self._end_deleted(client, remote)
        if remote.phase == "running" and not batch.is_wanted and self._is_own_environment:
            client.cancel(remote.id)
        return self._poll_after(self._poll_seconds)

    def _end_deleted(self, client: BatchClient, remote: RemoteBatch | None) -> None:
        """End a batch whose results are gone. They expired, or the original of this copy deleted them."""
        batch = self._batch
        self._delete_stored(client, remote, batch.upload_id)
        with self._fenced() as tx:
            lifecycle.end(tx, batch, answered=True, forfeit=True)
        log.warning("batch results are gone", extra={"pipeline": batch.pipeline, "batch": batch.remote_id})

    def _collect(self, client: BatchClient, remote: RemoteBatch) -> None:
        batch = self._batch
        reader = result_reader(self._context.settings, client.provider, batch, remote)
        with self._fenced() as tx:
            max_bytes = reader.max_reply_bytes(requests.largest_call(tx, batch.id))
        results = (result for result in client.results(remote, max_bytes) if result.custom_id.startswith(batch.token))
        while page := list(islice(results, reader.results_at_once)):
            with self._fenced() as tx:
                reader.store(tx, page)
        if reader.successes < remote.succeeded:
            raise BatchApiError(Fault("transient", "the batch's results are not all there"))
        if fault := client.fault_of(remote) or reader.common_fault:
            self._delete_stored(client, remote, batch.upload_id)
            self._may_be_out = False
            raise BatchApiError(fault)
        with self._fenced() as tx:
            backfills.widen_batch_window(tx, batch.backfill_id, batch.calls, MAX_PARKED)
            backfills.note_obstacle(tx, batch.backfill_id, None)
            batches.add_collected(tx, batch.id, self._poll_seconds * _KEPT_POLLS)
            lifecycle.end(tx, batch, answered=remote.succeeded > 0)
        log.info("batch collected", extra={"pipeline": batch.pipeline, "batch": remote.id, "answers": remote.succeeded})

    def _failed(self, fault: Fault) -> None:
        """End the batch or try again later. The breaker stays closed, since the provider may still take live calls."""
        batch = self._batch
        is_lasting = fault.kind in ("setup", "rejected", "row")
        seconds = max(fault.retry_after or 0, self._poll_seconds * (_SETUP_POLLS if is_lasting else 1))
        is_hopeless = (is_lasting and not batch.is_wanted) or batch.now - (batch.sent_at or batch.now) > _RESULTS_KEPT
        reason = f"batch at {batch.recipe.qualified_model}: {fault.summary}"
        log.warning("batch failed", extra={"pipeline": batch.pipeline, "reason": reason})
        with self._fenced() as tx:
            if is_lasting:
                backfills.note_obstacle(tx, batch.backfill_id, reason)
            if fault.kind == "throttled" and not self._may_be_out:
                # The provider's queue is full, and its limit cannot be asked for.
                backfills.narrow_batch_window(tx, batch.backfill_id)
            if not self._may_be_out:
                lifecycle.end(tx, batch, delay=seconds)
            elif is_hopeless:
                lifecycle.end(tx, batch, forfeit=True)
            else:
                batches.poll_after(tx, batch.id, seconds)
            progress.note_error(tx, batch.pipeline_id, reason)
