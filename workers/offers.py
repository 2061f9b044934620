"""Offers that wait in this process for a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from registry.state import failures
from registry.state.leases import Offer
from workers.context import WorkerContext
from workers.threads import SharedThreads


class OfferQueue:
    """For kinds of lease that a pipeline has one of at a time. Only each pipeline's newest offer is kept."""

    def __init__(self, context: WorkerContext, threads: SharedThreads, serve: Callable[[Offer], None]) -> None:
        self._context = context
        self._threads = threads
        self._serve = serve
        self._newest: dict[int | None, Offer] = {}
        self._tasks: dict[int | None, asyncio.Task[None]] = {}

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def offer(self, offer: Offer) -> None:
        self._newest[offer.pipeline_id] = offer
        if offer.pipeline_id not in self._tasks:
            self._tasks[offer.pipeline_id] = self._context.spawn(self._serve_all(offer.pipeline_id))

    async def _serve_all(self, pipeline_id: int | None) -> None:
        while pipeline_id in self._newest:
            await self._threads.run(partial(self._serve_newest, pipeline_id), owner=pipeline_id)
        del self._tasks[pipeline_id]

    def _serve_newest(self, pipeline_id: int | None) -> None:
        """The offer is chosen once a thread is free, because the one that began the wait may have lapsed by then."""
        _serve_safely(self._context, self._serve, self._newest.pop(pipeline_id))


class OfferPool:
    """For work of which a worker does a fixed amount at once. An offer that lapses while it waits is not taken."""

    def __init__(self, context: WorkerContext, threads: int, name: str, serve: Callable[[Offer], None]) -> None:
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


def _serve_safely(context: WorkerContext, serve: Callable[[Offer], None], offer: Offer) -> None:
    """After a failure the lease is left to expire, so the work is offered again only after a pause."""
    try:
        serve(offer)
    except BaseException as error:
        failures.record(context.db, offer.pipeline_id, offer.kind, error)
