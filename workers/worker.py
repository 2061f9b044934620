"""One worker process: an event loop that holds a lane for each pipeline, and the heartbeat that keeps its leases."""

import asyncio
import gc
import logging
import os
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import uvloop
from redis import RedisError

from registry.broker.celery_config import QUEUE, key_prefix
from registry.broker.watchdog import CHECK_SECONDS, Watchdog
from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database
from registry.db.errors import DATABASE_ERRORS, loggable
from registry.db.pool import pooled_database
from registry.db.schema import SCHEMA_VERSION, stored_version
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state import leases
from registry.state.leases import LeaseKind, Offer
from registry.state.processes import HEARTBEATS_PER_LEASE
from workers.batches.poller import BatchPoller
from workers.calls.executor import PipelineExecutor
from workers.calls.work import Chunk
from workers.context import MAX_CALLS_IN_FLIGHT, WorkerContext
from workers.offers import OfferPool, OfferQueue
from workers.pools import BlockingLeasePool
from workers.tasks.refresh import Refresher
from workers.tasks.run import Runner
from workers.tasks.scan import Scanner
from workers.threads import SharedThreads

log = logging.getLogger(__name__)

_IDLE_LANE_SECONDS = 600
_COURIERS = 4
# After `shutdown_seconds`, for giving back what is unfinished. Then for Python to exit, once the worker has stopped.
_LAST_STEPS_SECONDS, _EXIT_SECONDS = 8, 2
# Messages that sit in Redis through this many heartbeats, while none arrives here, mean that the consumer is deaf.
_DEAF_HEARTBEATS = 3


class Worker:
    """`start`, `receive` and `stop` are for Celery's threads. All else runs on the loop."""

    def __init__(self, settings: Settings) -> None:
        self._db = pooled_database(settings, threads=_database_threads(settings), must_write=True)
        self._loop = uvloop.new_event_loop()
        with Database(settings) as maybe_read_only:
            self._context = WorkerContext(self._db, key_prefix(maybe_read_only))
        self._executors: dict[tuple[int, LeaseKind], PipelineExecutor] = {}
        self._refresher = Refresher(self._context)
        self._runner = Runner(self._context)
        self._errands = BlockingLeasePool(self._context)
        scanner, sql_threads = Scanner(self._context, self._hand_to_loop), SharedThreads(settings.sql_threads, "sql")
        self._scans = OfferQueue(self._context, self._context.threads, scanner.scan)
        serve = self._errands.serve
        self._queues: dict[LeaseKind, OfferQueue | OfferPool] = {
            "refresh": OfferQueue(self._context, sql_threads, partial(serve, self._refresher.refresh)),
            "catalog": OfferQueue(self._context, sql_threads, partial(serve, scanner.follow_catalog)),
            "batch": OfferPool(self._context, _COURIERS, "batch", partial(serve, BatchPoller(self._context).visit)),
            "run": OfferPool(self._context, settings.sql_threads, "run", partial(serve, self._runner.serve)),
        }
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        # Renewals must not queue behind a slow read or write.
        self._heartbeat_thread = ThreadPoolExecutor(1, "heartbeat")
        self._unheard = 0
        self._has_reported = False
        self.watchdog = Watchdog(settings, self._stop_after_hang)
        self.watchdog.start()

    def start(self) -> None:
        _tune_process()
        heartbeat_seconds = self._db.settings.lease_seconds / HEARTBEATS_PER_LEASE
        self.watchdog.watch("event loop")
        self.watchdog.watch("heartbeat", every=heartbeat_seconds, waits_for_servers=True)
        self.watchdog.watch("receiving offers", every=heartbeat_seconds, waits_for_servers=True)
        self._loop.call_soon_threadsafe(self._note_loop_progress)
        self._context.redis_monitor.start()
        self._thread.start()

    def receive(self, offer: Offer) -> None:
        self._unheard = 0
        self._hand_to_loop(offer)

    def _hand_to_loop(self, offer: Offer) -> None:
        self._loop.call_soon_threadsafe(self._route, offer)

    def limit_shutdown(self) -> None:
        self.watchdog.limit_shutdown(self._db.settings.shutdown_seconds + _LAST_STEPS_SECONDS)

    def stop(self) -> None:
        self.limit_shutdown()
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def _stop_after_hang(self, parts: list[str]) -> None:
        """While the event loop still runs, the calls in flight can finish and be stored."""
        if self._thread.is_alive() and "event loop" not in parts:
            self.limit_shutdown()
            self._loop.call_soon_threadsafe(self._stopping.set)

    def _note_loop_progress(self) -> None:
        self.watchdog.note_progress("event loop")
        self._loop.call_later(CHECK_SECONDS, self._note_loop_progress)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
        except BaseException:
            # A worker that holds leases and no longer serves them is worse than none. Beat takes them back.
            log.exception("worker failed")
            os._exit(1)
        # Python would wait for every thread, and one may be in a long statement.
        self.watchdog.limit_shutdown(_EXIT_SECONDS, is_complete=True)

    async def _serve(self) -> None:
        context = self._context
        log.info("worker started", extra={"id": context.process.id})
        with suppress(_Stopped):
            await context.supervise(self._beat_forever(), self._drain_when_stopped())
        with suppress(*DATABASE_ERRORS), self._db.transaction() as tx:
            context.process.leave(tx)
        self._db.close()
        log.info("worker stopped", extra={"id": context.process.id})

    def _route(self, offer: Offer) -> None:
        if offer.kind == "scan":
            self._scans.offer(offer)
            return
        if offer.kind in self._queues:
            self._queues[offer.kind].offer(offer)
            return
        assert offer.pipeline_id
        executor = self._executors.get(key := (offer.pipeline_id, offer.kind))
        if executor is None or (executor.replace_at and executor.replace_at <= time.monotonic()):
            failures = executor.failures if executor else 0
            executor = PipelineExecutor(
                self._context, offer.pipeline_id, is_trial=offer.kind == "trial", earlier_failures=failures
            )
            self._executors[key] = executor
        executor.offer(offer.id)

    async def _drain_when_stopped(self) -> None:
        """Calls in flight are paid for, so they may finish. Whatever has not started goes back to the ledger."""
        await self._stopping.wait()
        self._context.is_stopping = True
        with suppress(*DATABASE_ERRORS):
            await self._loop.run_in_executor(self._heartbeat_thread, self._renew, [])
        if not await self._becomes_idle(self._db.settings.shutdown_seconds):
            for executor in self._executors.values():
                executor.abandon()
            self._runner.is_abandoned = True
            await self._context.blocking(self._refresher.abandon)
            await self._becomes_idle(5)
        await asyncio.gather(*(limiter.leave() for limiter in self._context.limiters.values()))
        raise _Stopped

    async def _becomes_idle(self, seconds: float) -> bool:
        """Scans are not waited for, because one that is cut off loses nothing."""
        deadline = time.monotonic() + seconds
        while not all(each.is_idle for some in (self._executors, self._queues) for each in some.values()):
            if time.monotonic() > deadline:
                return False
            for executor in self._executors.values():
                executor.wake()
            await asyncio.sleep(0.02)
        return True

    async def _beat_forever(self) -> None:
        context, seconds = self._context, self._db.settings.lease_seconds
        while True:
            self.watchdog.note_progress("heartbeat")
            if self._unheard < _DEAF_HEARTBEATS:
                self.watchdog.note_progress("receiving offers")
            began, chunks = (
                time.monotonic(),
                [chunk for executor in self._executors.values() for chunk in executor.chunks],
            )
            try:
                ids = [chunk.lease.id for chunk in chunks]
                ids += list(self._errands.lease_ids)
                await self._loop.run_in_executor(self._heartbeat_thread, self._prepare_heartbeat, chunks)
                held = await self._loop.run_in_executor(self._heartbeat_thread, self._renew, ids)
            except DATABASE_ERRORS as error:
                context.trouble.note("postgresql", loggable(error))
                context.sure_until = 0
                await asyncio.sleep(0.25)
                continue
            context.trouble.clear("postgresql")
            for chunk in chunks:
                chunk.is_lost |= chunk.lease.id not in held
            context.sure_until = began + seconds * 0.8
            self._retire_idle_lanes()
            await self._listen_for_deafness()
            await asyncio.sleep(began + seconds / HEARTBEATS_PER_LEASE - time.monotonic())

    def _prepare_heartbeat(self, chunks: list[Chunk]) -> None:
        if not self._has_reported:
            with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                # This worker's settings may hold a higher budget than the one that was found spent.
                budgets.unblock(tx)
            self._has_reported = True
        self._context.recovery.run(chunks)

    def _renew(self, lease_ids: list[int]) -> set[int]:
        context = self._context
        with self._db.transaction() as tx:
            if (version := stored_version(tx)) != SCHEMA_VERSION:
                context.is_outdated = True
                context.trouble.note("schema", f"this worker is older than the schema ({version}); upgrade it")
            context.process.report(tx, context.trouble.current)
            if context.is_stopping:
                # So that beat offers it nothing more.
                context.process.leave(tx)
            return (
                leases.renew(tx, lease_ids, context.process.id, self._db.settings.lease_seconds) if lease_ids else set()
            )

    async def _listen_for_deafness(self) -> None:
        context = self._context
        try:
            async with asyncio.timeout(self._db.settings.lease_seconds / HEARTBEATS_PER_LEASE):
                queued = await context.redis.llen(context.key_prefix + QUEUE)
        except (RedisError, OSError):
            return  # The monitor reports it.
        self._unheard = self._unheard + 1 if queued else 0
        if self._unheard >= _DEAF_HEARTBEATS:
            context.trouble.note("consumer", "chunks are queued in Redis and none arrives")
            # Or the count came from a server that the address has left.
            with suppress(RedisError, OSError):
                await context.redis.connection_pool.disconnect(inuse_connections=False)
        else:
            context.trouble.clear("consumer")

    def _retire_idle_lanes(self) -> None:
        for key, executor in list(self._executors.items()):
            if executor.is_idle and time.monotonic() - executor.offered_at > _IDLE_LANE_SECONDS:
                self._executors.pop(key).close()


class _Stopped(Exception):
    pass


def _database_threads(settings: Settings) -> int:
    """Count the threads that may be in a transaction at once."""
    # `SharedThreads` has three threads for each of its places.
    shared = 3 * (settings.database_connections - 1 + settings.sql_threads)
    runs_and_their_watchers, heartbeat_and_loop = 2 * settings.sql_threads, 2
    return shared + _COURIERS + runs_and_their_watchers + heartbeat_and_loop


def _tune_process() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CALLS_IN_FLIGHT if hard == resource.RLIM_INFINITY else min(hard, 2 * MAX_CALLS_IN_FLIGHT)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # A database thread needs the interpreter back after every statement, and would wait 5 ms for it each time.
    sys.setswitchinterval(0.001)
    # Thousands of short-lived calls are alive at once, and the default threshold would keep walking them.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
