"""Serving the offers whose work blocks: queueing them for a thread, and holding their leases while the work runs."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.queue import releases
from registry.state import failures, leases
from registry.state.leases import Lease, Offer
from workers.containment import contained
from workers.context import WorkerContext
from workers.threads import SharedThreads

Serve = Callable[[Offer], None]


class NewestOfferQueue:
    """Serves each pipeline's newest offer and drops its older ones, for leases that a pipeline has one of at a time."""

    def __init__(self, context: WorkerContext, threads: SharedThreads, serve: Serve) -> None:
        self._context = context
        self._threads = threads
        self._serve = serve
        self._newest: dict[int | None, Offer] = {}
        self._tasks: dict[int | None, asyncio.Task[None]] = {}
        self._in_line: set[int | None] = set()

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def offers_in_line(self) -> list[Offer]:
        """Return the offers that wait for a thread."""
        return [self._newest[pipeline_id] for pipeline_id in self._in_line]

    def offer(self, offer: Offer) -> None:
        self._newest[offer.pipeline_id] = offer
        if offer.pipeline_id not in self._tasks:
            self._tasks[offer.pipeline_id] = self._context.tasks.spawn(self._serve_all(offer.pipeline_id))

    async def _serve_all(self, pipeline_id: int | None) -> None:
        while pipeline_id in self._newest:
            self._in_line.add(pipeline_id)
            await self._threads.wait_for_room()
            self._in_line.remove(pipeline_id)
            await self._threads.run(partial(self._serve_newest, pipeline_id), owner=pipeline_id)
        del self._tasks[pipeline_id]

    def _serve_newest(self, pipeline_id: int | None) -> None:
        """The offer is chosen once a thread is free, because the offer that began the wait may have lapsed by then."""
        _serve_safely(self._context, self._serve, self._newest.pop(pipeline_id))


class FifoOfferQueue:
    """Serves offers in order, on a fixed number of threads of its own. An offer that lapses meanwhile is not taken."""

    def __init__(self, context: WorkerContext, threads: int, name: str, serve: Serve) -> None:
        self._context = context
        self._threads = ThreadPoolExecutor(threads, name)
        self._serve = serve
        self._running: set[Future[None]] = set()

    @property
    def is_idle(self) -> bool:
        return not self._running

    def offer(self, offer: Offer) -> None:
        future = self._threads.submit(_serve_safely, self._context, self._serve, offer)
        self._running.add(future)
        future.add_done_callback(self._running.discard)


def _serve_safely(context: WorkerContext, serve: Serve, offer: Offer) -> None:
    """After a failure the lease is left to expire, so that the work is offered again only after a pause."""
    with contained(partial(failures.record, context.db, offer.pipeline_id, offer.kind)):
        serve(offer)


class HeldLeases:
    """The leases under which blocking work is running. The heartbeat renews them."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._ids: set[int] = set()

    @property
    def ids(self) -> list[int]:
        return list(self._ids)

    def around(self, work: Callable[[Lease, Offer], None]) -> Serve:
        """Return a function that takes an offer's lease, runs `work` under it, and ends the lease."""
        return partial(self._serve, work)

    def _serve(self, work: Callable[[Lease, Offer], None], offer: Offer) -> None:
        context = self._context
        with context.db.transaction() as tx:
            if not context.takes_work:
                leases.decline(tx, [offer.id])
                return
            lease = leases.take(tx, offer.id, context.process.id, context.settings.lease_seconds)
        if lease is None:
            return
        self._ids.add(lease.id)
        try:
            work(lease, offer)
        finally:
            self._ids.discard(lease.id)
        with context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            releases.end(tx, [lease.id])
