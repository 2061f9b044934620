"""One look at a batch: send it, find out whether it was sent, or collect it. It blocks."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Transaction
from registry.db.errors import is_outage
from registry.errors import RowmillError, Unreachable
from registry.providers.batch_api import RemoteBatch
from registry.providers.faults import Fault
from registry.queue.batches import lifecycle
from registry.queue.batches.lifecycle import Batch
from registry.settings.model import Provider
from registry.state import failures, leases, progress
from registry.state.leases import Lease, Offer
from workers.batches.client import BatchApiError, BatchClient
from workers.batches.results import BatchResultReader
from workers.context import WorkerContext

log = logging.getLogger(__name__)

_FILLING_SECONDS = 0.2
_RESULTS_AT_ONCE = 2000
# Between the provider's clock and the database's.
_SKEW_SECONDS = 300
# Neither provider keeps results for longer.
_RESULTS_KEPT = timedelta(days=30)
# A set-up fault lasts until somebody acts, and each try uploads a batch.
_SETUP_POLLS = 10


class _Overtaken(Exception):
    """The lease has been taken over."""


class BatchPoller:
    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def visit(self, lease: Lease, _: Offer) -> None:
        with self._context.db.transaction() as tx:
            batch = lifecycle.leased(tx, lease)
        try:
            if batch:
                _Visit(self._context, lease, batch).run()
        except _Overtaken:
            pass
        except Exception as error:
            if is_outage(error):
                raise
            # The lease names no pipeline. Each state of a batch can be taken up again, as it is after a crash.
            assert batch
            failures.record(self._context.db, batch.pipeline_id, "batch", error)
            with self._context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                lifecycle.look_again(tx, batch, self._context.settings.batch_poll_seconds)


class _Visit:
    def __init__(self, context: WorkerContext, lease: Lease, batch: Batch) -> None:
        self._context, self._lease, self._batch = context, lease, batch
        self._poll_seconds = context.settings.batch_poll_seconds
        # A restored copy may collect what the original sent, but neither sends nor cancels on its behalf.
        self._is_at_home = batch.environment == context.settings.environment
        self._may_be_out = batch.state != "filling"

    def run(self) -> None:
        batch = self._batch
        if batch.state == "filling" and not (batch.is_wanted and batch.may_be_sent and self._is_at_home):
            with self._fenced() as tx:
                lifecycle.end(tx, batch)
        elif batch.state == "filling" and batch.expects_more:
            self._look_again(_FILLING_SECONDS)
        else:
            try:
                provider = self._context.settings.provider(batch.question.provider)
                with closing(BatchClient(provider)) as client:
                    {"filling": self._send, "sending": self._trace, "out": self._poll}[batch.state](client, provider)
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
                raise _Overtaken
            yield tx

    def _look_again(self, seconds: float) -> None:
        with self._fenced() as tx:
            lifecycle.look_again(tx, self._batch, seconds)

    def _send(self, client: BatchClient, _: Provider) -> None:
        """Neither provider takes an idempotency key. So the attempt is recorded first, and is never simply repeated."""
        batch = self._batch
        with self._fenced() as tx:
            lifecycle.seal(tx, batch)
        with NamedTemporaryFile(prefix="rowmill-batch-") as file:
            file.writelines(client.api.encode(self._requests()))
            file.flush()
            upload_id = client.upload(Path(file.name), batch.token)
            with self._fenced() as tx:
                lifecycle.note_sending(tx, batch)
            self._may_be_out = True
            if not self._context.holds_leases:
                raise _Overtaken
            try:
                remote = client.create(Path(file.name), batch.token, upload_id)
            except BatchApiError as error:
                self._may_be_out = error.fault.maybe_billed
                raise
        self._note_out(remote)

    def _requests(self) -> Iterator[tuple[str, bytes]]:
        after = ""
        while True:
            with self._fenced() as tx:
                page = lifecycle.bodies(tx, self._batch, after)
            if not page:
                return
            yield from ((f"{self._batch.token}-{call}", body.encode()) for call, body in page)
            after = page[-1][0]

    def _note_out(self, remote: RemoteBatch) -> None:
        with self._fenced() as tx:
            lifecycle.note_out(tx, self._batch, remote.id)
            lifecycle.look_again(tx, self._batch, 0 if remote.phase == "ended" else self._poll_seconds)
        log.info("batch sent", extra={"pipeline": self._batch.pipeline, "batch": remote.id})

    def _trace(self, client: BatchClient, provider: Provider) -> None:
        """It counts as never sent only when a request that was still under way would have timed out."""
        batch = self._batch
        assert batch.sent_at
        with self._fenced() as tx:
            known = lifecycle.known_remote_ids(tx)
        is_in_doubt = False
        for remote in client.created_since(batch.sent_at.timestamp() - _SKEW_SECONDS):
            verdict = remote.id not in known and client.is_ours(remote, batch.token, batch.calls)
            if verdict:
                return self._note_out(remote)
            # One that somebody else has made since cannot be the one, and must not keep this waiting.
            latest = (batch.missed_at or batch.now).timestamp() + provider.timeout_seconds + _SKEW_SECONDS
            is_in_doubt |= verdict is None and remote.created_at <= latest
        missed_for = (batch.now - (batch.missed_at or batch.now)).total_seconds()
        with self._fenced() as tx:
            if not is_in_doubt and missed_for >= provider.timeout_seconds:
                return lifecycle.end(tx, batch)
            lifecycle.note_missed(tx, batch)
            return lifecycle.look_again(tx, batch, self._poll_seconds)

    def _poll(self, client: BatchClient, provider: Provider) -> None:
        batch = self._batch
        assert batch.remote_id
        remote = client.get(batch.remote_id)
        if remote.phase == "ended":
            return self._collect(client, provider, remote)
        if remote.phase == "running" and not batch.is_wanted and self._is_at_home:
            client.cancel(remote.id)
        return self._look_again(self._poll_seconds)

    def _collect(self, client: BatchClient, provider: Provider, remote: RemoteBatch) -> None:
        batch = self._batch
        harvest = BatchResultReader(self._context.settings, provider, batch, remote)
        with self._fenced() as tx:
            max_bytes = harvest.bounds.body_bytes(lifecycle.largest_call(tx, batch))
        results = (result for result in client.results(remote, max_bytes) if result.custom_id.startswith(batch.token))
        while page := list(islice(results, _RESULTS_AT_ONCE)):
            with self._fenced() as tx:
                harvest.take(tx, page)
        if harvest.successes < remote.succeeded:
            raise BatchApiError(Fault("transient", "the batch's results are not all there"))
        if fault := client.fault_of(remote) or harvest.common_fault:
            self._may_be_out = False
            raise BatchApiError(fault)
        with self._fenced() as tx:
            lifecycle.widen_window(tx, batch)
            lifecycle.note_trouble(tx, batch, None)
            lifecycle.end(tx, batch, answered=remote.succeeded > 0)
        log.info("batch collected", extra={"pipeline": batch.pipeline, "batch": remote.id, "answers": remote.succeeded})

    def _failed(self, fault: Fault) -> None:
        """Live rows go on, since a provider may refuse batches and still take calls."""
        batch = self._batch
        is_lasting = fault.kind in ("setup", "rejected", "row")
        seconds = max(fault.retry_after or 0, self._poll_seconds * (_SETUP_POLLS if is_lasting else 1))
        is_hopeless = (is_lasting and not batch.is_wanted) or batch.now - (batch.sent_at or batch.now) > _RESULTS_KEPT
        reason = f"batch at {batch.question.provider}/{batch.question.model}: {fault.summary}"
        log.warning("batch failed", extra={"pipeline": batch.pipeline, "reason": reason})
        with self._fenced() as tx:
            if is_lasting:
                lifecycle.note_trouble(tx, batch, reason)
            if fault.kind == "throttled" and not self._may_be_out:
                lifecycle.narrow_window(tx, batch)
            if not self._may_be_out:
                lifecycle.end(tx, batch, delay=seconds)
            elif is_hopeless:
                lifecycle.end(tx, batch, forfeit=True)
            else:
                lifecycle.look_again(tx, batch, seconds)
            progress.note_error(tx, batch.pipeline_id, reason)
