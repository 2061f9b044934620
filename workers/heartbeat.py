"""The worker's heartbeat, which renews its leases, reports it to the fleet, and checks that offers still arrive."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from redis import RedisError

from registry.broker.celery_config import QUEUE_KEYS
from registry.broker.watchdog import Watchdog
from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.db.errors import DATABASE_ERRORS, loggable
from registry.db.schema import SCHEMA_VERSION, stored_version
from registry.state import leases, pipeline_updates
from registry.state.processes import HEARTBEATS_PER_LEASE
from workers.calls.pool import ExecutorPool
from workers.calls.work import Chunk
from workers.context import WorkerContext
from workers.offers import HeldLeases

# If messages sit in Redis through this many heartbeats while none arrives here, Celery's consumer is stuck.
_STUCK_HEARTBEATS = 3
# After a renewal, calls may start for this share of the lease's time.
_TRUSTED_SHARE = 0.8
_RETRY_SECONDS = 0.25


class Heartbeat:
    def __init__(
        self, context: WorkerContext, watchdog: Watchdog, executors: ExecutorPool, held_leases: HeldLeases
    ) -> None:
        self._context = context
        self._watchdog = watchdog
        self._executors = executors
        self._held_leases = held_leases
        self.interval = context.settings.lease_seconds / HEARTBEATS_PER_LEASE
        # Renewals must not queue behind a slow read or write.
        self._thread = ThreadPoolExecutor(1, "heartbeat")
        self._beats_without_offer = 0
        self._has_unblocked_budgets = False

    def note_offer(self) -> None:
        """Note that Celery's consumer has delivered an offer."""
        self._beats_without_offer = 0

    async def run(self) -> None:
        context = self._context
        while True:
            self._watchdog.note_progress("heartbeat")
            if self._beats_without_offer < _STUCK_HEARTBEATS:
                self._watchdog.note_progress("receiving offers")
            began = time.monotonic()
            try:
                await self._beat()
            except DATABASE_ERRORS as error:
                context.trouble.note("postgresql", loggable(error))
                context.trust_leases_until(0)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            context.trouble.clear("postgresql")
            context.trust_leases_until(began + context.settings.lease_seconds * _TRUSTED_SHARE)
            await self._check_consumer()
            await asyncio.sleep(began + self.interval - time.monotonic())

    async def report_shutdown(self) -> None:
        """Tell beat at once that this worker is stopping, so that it gets no more offers."""
        with suppress(*DATABASE_ERRORS):
            await asyncio.get_running_loop().run_in_executor(self._thread, self._report_and_renew, [])

    async def _beat(self) -> None:
        loop, chunks = asyncio.get_running_loop(), self._executors.chunks
        lease_ids = [chunk.lease.id for chunk in chunks] + self._held_leases.ids
        await loop.run_in_executor(self._thread, self._before_report, chunks)
        renewed = await loop.run_in_executor(self._thread, self._report_and_renew, lease_ids)
        for chunk in chunks:
            if chunk.lease.id not in renewed:
                chunk.mark_lost()

    def _before_report(self, chunks: list[Chunk]) -> None:
        if not self._has_unblocked_budgets:
            with self._context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                # This new worker's settings may hold a higher budget than the one that was found spent.
                pipeline_updates.lift_budget_blocks(tx)
            self._has_unblocked_budgets = True
        self._context.recovery.run(chunks)

    def _report_and_renew(self, lease_ids: list[int]) -> set[int]:
        """Return the ids of the leases that this process still holds."""
        context = self._context
        with context.db.transaction() as tx:
            # A database that is being restored has no version yet, which is no reason to stop for good.
            if (version := stored_version(tx)) and version != SCHEMA_VERSION:
                context.note_newer_schema()
                context.trouble.note("schema", f"this worker is older than the schema ({version}); upgrade it")
            # If this heartbeat is stored, the failure of earlier ones is over.
            context.process.report(tx, context.trouble.current(except_for="postgresql"))
            if context.is_stopping:
                context.process.leave(tx)
            if not lease_ids:
                return set()
            return leases.renew(tx, lease_ids, context.process.id, context.settings.lease_seconds)

    async def _check_consumer(self) -> None:
        context = self._context
        try:
            async with asyncio.timeout(self.interval):
                keys = [context.key_prefix + QUEUE_KEYS[queue] for queue in context.settings.queues]
                queued = sum([await context.redis.llen(key) for key in keys])
        except (RedisError, OSError):
            return  # The Redis monitor reports this.
        self._beats_without_offer = self._beats_without_offer + 1 if queued else 0
        if self._beats_without_offer >= _STUCK_HEARTBEATS:
            context.trouble.note("consumer", "chunks are queued in Redis and none arrives")
            # The count may also have come from a server that Redis's address no longer leads to.
            with suppress(RedisError, OSError):
                await context.redis.connection_pool.disconnect(inuse_connections=False)
        else:
            context.trouble.clear("consumer")
