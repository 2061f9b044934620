"""What the lanes of one process share: connections, gates, memory, and the knowledge that all is well."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, TypeVar

from registry.broker import celery_config, redis_clients
from registry.db.database import Database
from registry.logs import Trouble
from registry.spend import budgets
from registry.state.processes import ThisProcess
from workers.backends.http import Client
from workers.failover import FailoverRecovery
from workers.limits.rate_limiter import Holding, RateLimiter
from workers.threads import SharedThreads

T = TypeVar("T")
log = logging.getLogger(__name__)

# For one process. They bound its memory and its sockets, whatever the providers allow.
MAX_CALLS_IN_FLIGHT = 4000
MAX_REQUEST_BYTES = 40_000_000
_CLOSING_SECONDS = 1


class WorkerContext:
    def __init__(self, db: Database, key_prefix: str) -> None:
        self.db = db
        self.settings = db.settings
        self.key_prefix = key_prefix
        self.process = ThisProcess("worker", db.settings)
        self.trouble = Trouble(log)
        self.recovery = FailoverRecovery(db, self.process.id)
        self.redis = redis_clients.async_client(celery_config.address(db.settings))
        self.redis_monitor = celery_config.monitor(db.settings, key_prefix, self.trouble)
        self.limiters: dict[str, RateLimiter] = {}
        self.flying = self.flushing = 0
        self.request_bytes = 0
        self.is_stopping = False
        self.is_outdated = False
        # Until then no lease of this process can have been taken over. A frozen process thaws past it.
        self.sure_until = 0.0
        self._clients: dict[str, Client] = {}
        self.threads = SharedThreads(db.settings.database_connections - 1, "database")
        self._tasks: set[asyncio.Task[None]] = set()
        self._failed: asyncio.Future[None] | None = None

    @property
    def holds_leases(self) -> bool:
        return time.monotonic() < self.sure_until

    @property
    def takes_work(self) -> bool:
        return not self.is_stopping and not self.is_outdated

    async def blocking(self, work: Callable[..., T], *args: Any, owner: Hashable | None = None) -> T:
        """Work that runs users' SQL must name an `owner`, so that other work need not wait for it if it is slow."""
        return await self.threads.run(partial(work, *args), owner)

    async def supervise(self, *coroutines: Coroutine[Any, Any, None]) -> None:
        """Run these, and whatever is spawned meanwhile, until one of them raises."""
        self._failed = asyncio.get_running_loop().create_future()
        for coroutine in coroutines:
            self.spawn(coroutine)
        try:
            await self._failed
        finally:
            for task in self._tasks:
                task.cancel()
            # A library may swallow a cancellation, so neither wait is without a limit.
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)
            closing = [self.redis.aclose(), *(client.close() for client in self._clients.values())]
            await asyncio.wait([self.spawn(each) for each in closing], timeout=_CLOSING_SECONDS)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and self._failed and not self._failed.done():
            self._failed.set_exception(error)

    def client(self, provider: str) -> Client:
        if provider not in self._clients:
            self._clients[provider] = Client(self.settings.provider(provider))
        return self._clients[provider]

    def limiter(self, provider: str) -> RateLimiter:
        def reserved() -> list[Holding]:
            with self.db.transaction() as tx:
                return [Holding(*row) for row in budgets.reserved_calls(tx, provider)]

        if provider not in self.limiters:
            self.limiters[provider] = RateLimiter(
                self.redis,
                f"{self.key_prefix}gate:{provider}",
                self.settings.provider(provider),
                self.process.id,
                self.settings.lease_seconds,
                lambda: self.blocking(reserved),
                self.trouble,
            )
            self.spawn(self.limiters[provider].run())
        return self.limiters[provider]
