"""One worker process: it starts the event loop, routes each offer to the code that serves it, and shuts down."""

import asyncio
import gc
import logging
import os
import resource
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Protocol

import uvloop

from registry.broker import celery_config
from registry.broker.watchdog import CHECK_SECONDS, Watchdog
from registry.db.database import Database
from registry.db.errors import DATABASE_ERRORS
from registry.db.pool import pooled_database
from registry.settings.model import Settings
from registry.state.leases import LeaseKind, Offer
from workers.backends.backend import MAX_CALLS_IN_FLIGHT
from workers.batches.poller import BatchPoller
from workers.calls.pool import ExecutorPool
from workers.context import WorkerContext
from workers.heartbeat import Heartbeat
from workers.offers import FifoOfferQueue, HeldLeases, NewestOfferQueue
from workers.tasks.distillation import Reviewer
from workers.tasks.refresh import Refresher
from workers.tasks.run import Runner
from workers.tasks.scan import Scanner
from workers.tasks.upkeep import keep_up
from workers.threads import THREADS_PER_SLOT, SharedThreads

log = logging.getLogger(__name__)

_BATCH_THREADS = _UPKEEP_THREADS = 4
# One training can use all of `max_training_bytes` and `training_threads`.
_TRAINING_THREADS = 1
# Distillation has a thread of its own, so that its audits do not wait for a job's long training.
_REVIEW_THREADS = 1
# The time that a shutdown has after `shutdown_seconds` to give unfinished work back, and the time for Python to exit.
_LAST_STEPS_SECONDS, _EXIT_SECONDS = 8, 2
_ABANDON_SECONDS = 5


class _OfferHandler(Protocol):
    @property
    def is_idle(self) -> bool: ...

    def offer(self, offer: Offer) -> None: ...


class _Stopped(Exception):
    """Ends the background tasks once the shutdown is complete."""


class Worker:
    """Runs an event loop on its own thread. Celery's threads call the public methods; the rest runs on the loop."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._db = pooled_database(settings, threads=_database_threads(settings), must_write=True)
        self._loop = uvloop.new_event_loop()
        with Database(settings) as maybe_read_only:
            self._context = context = WorkerContext(self._db, celery_config.key_prefix(maybe_read_only))
        self._redis_monitor = celery_config.monitor(settings, context.key_prefix, context.trouble)
        self._executors = ExecutorPool(context)
        self._refresher = Refresher(context)
        self._runner = Runner(context)
        scanner, held_leases = Scanner(context, self._hand_to_loop), HeldLeases(context)
        reviewer = Reviewer(context, self._loop)
        sql_threads = SharedThreads(settings.sql_threads, "sql")
        self._scans = NewestOfferQueue(context, context.threads, scanner.scan)
        self._handlers: dict[LeaseKind, _OfferHandler] = {
            "chunk": self._executors,
            "trial": self._executors,
            "scan": self._scans,
            "refresh": NewestOfferQueue(context, sql_threads, held_leases.around(self._refresher.refresh)),
            "catalog": NewestOfferQueue(context, sql_threads, held_leases.around(scanner.follow_catalog)),
            "batch": FifoOfferQueue(context, _BATCH_THREADS, "batch", held_leases.around(BatchPoller(context).visit)),
            "upkeep": FifoOfferQueue(context, _UPKEEP_THREADS, "upkeep", held_leases.around(partial(keep_up, context))),
            "run": FifoOfferQueue(context, settings.sql_threads, "run", held_leases.around(self._runner.serve)),
            "training": FifoOfferQueue(context, _TRAINING_THREADS, "training", held_leases.around(self._runner.serve)),
            "distillation": FifoOfferQueue(
                context, _REVIEW_THREADS, "distillation", held_leases.around(reviewer.serve)
            ),
        }
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="event loop", daemon=True)
        self.watchdog = Watchdog(settings, self._stop_after_hang)
        self._heartbeat = Heartbeat(context, self.watchdog, self._executors, held_leases)
        self.watchdog.start()

    def start(self) -> None:
        _tune_process()
        self.watchdog.watch("event loop")
        self.watchdog.watch("heartbeat", every=self._heartbeat.interval, waits_for_servers=True)
        self.watchdog.watch("receiving offers", every=self._heartbeat.interval, waits_for_servers=True)
        self._loop.call_soon_threadsafe(self._note_loop_progress)
        self._redis_monitor.start()
        self._thread.start()

    def receive(self, offer: Offer) -> None:
        self._heartbeat.note_offer()
        self._hand_to_loop(offer)

    def limit_shutdown(self) -> None:
        """Have the watchdog end the process if the shutdown that begins now takes too long."""
        self.watchdog.limit_shutdown(self._settings.shutdown_seconds + _LAST_STEPS_SECONDS)

    def stop(self) -> None:
        self.limit_shutdown()
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def _hand_to_loop(self, offer: Offer) -> None:
        self._loop.call_soon_threadsafe(self._handlers[offer.kind].offer, offer)

    def _stop_after_hang(self, parts: list[str]) -> None:
        """Shut down in order if the event loop still runs, so that the calls in flight finish and are stored."""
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
            # A worker that holds leases and no longer serves them is worse than no worker. Beat takes them back.
            log.exception("worker failed")
            os._exit(1)
        # Python would wait for every thread, and a thread may be in a long statement.
        self.watchdog.limit_shutdown(_EXIT_SECONDS, is_complete=True)

    async def _serve(self) -> None:
        context = self._context
        log.info("worker started", extra={"id": context.process.id})
        with suppress(_Stopped):
            await context.tasks.run(
                self._heartbeat.run(),
                self._executors.attend_to_lines(self._scans.offers_in_line),
                self._retire_idle_executors(),
                self._drain_when_stopped(),
            )
        await context.close_clients()
        with suppress(*DATABASE_ERRORS), self._db.transaction() as tx:
            context.process.leave(tx)
        self._db.close()
        log.info("worker stopped", extra={"id": context.process.id})

    async def _retire_idle_executors(self) -> None:
        while True:
            await asyncio.sleep(self._heartbeat.interval)
            self._executors.retire_idle()

    async def _drain_when_stopped(self) -> None:
        """Let the calls in flight finish, because they are paid for. Calls that have not started go back."""
        await self._stopping.wait()
        self._context.begin_shutdown()
        await self._heartbeat.report_shutdown()
        if not await self._becomes_idle(self._settings.shutdown_seconds):
            self._executors.abandon()
            self._runner.abandon()
            await self._context.blocking(self._refresher.abandon)
            await self._becomes_idle(_ABANDON_SECONDS)
        await self._context.leave_limiters()
        raise _Stopped

    async def _becomes_idle(self, seconds: float) -> bool:
        """Scans are not waited for, because a scan that is cut off loses nothing."""
        deadline = time.monotonic() + seconds
        while not all(handler.is_idle for kind, handler in self._handlers.items() if kind != "scan"):
            if time.monotonic() > deadline:
                return False
            self._executors.wake()
            await asyncio.sleep(0.02)
        return True


def _database_threads(settings: Settings) -> int:
    """Count the threads that may be in a transaction at once."""
    shared = THREADS_PER_SLOT * (settings.database_connections - 1 + settings.sql_threads)
    runs_and_their_watchers, heartbeat_and_loop = 2 * (settings.sql_threads + _TRAINING_THREADS), 2
    return (
        shared + _BATCH_THREADS + 2 * (_UPKEEP_THREADS + _REVIEW_THREADS) + runs_and_their_watchers + heartbeat_and_loop
    )


def _tune_process() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * MAX_CALLS_IN_FLIGHT if hard == resource.RLIM_INFINITY else min(hard, 2 * MAX_CALLS_IN_FLIGHT)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # A database thread needs the interpreter back after every statement, and would wait 5 ms for it each time.
    sys.setswitchinterval(0.001)
    # Thousands of short-lived calls are alive at once, and at the default threshold the collector keeps visiting them.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
