"""What all work in one worker process shares: connections, threads, rate limiters and the process's state."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar

from registry.broker import celery_config, redis_clients
from registry.db.database import Database
from registry.logs import Trouble
from registry.settings.providers import Provider
from registry.spend import reservations
from registry.state.processes import ThisProcess
from registry.transforms.per_row.destinations import Destination, HttpDestination, LocalDestination
from workers.backends.backend import Backend
from workers.backends.http import HttpBackend
from workers.backends.local import LocalBackend
from workers.background import BackgroundTasks
from workers.failover import FailoverRecovery
from workers.limits.rate_limiter import Holding, RateLimiter
from workers.threads import SharedThreads

T = TypeVar("T")
log = logging.getLogger(__name__)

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
        self.threads = SharedThreads(db.settings.database_connections - 1, "database")
        self.tasks = BackgroundTasks()
        self.is_stopping = False
        self._is_outdated = False
        self._leases_safe_until = 0.0
        self._backends: dict[type[Destination], Backend[Any]] = {
            HttpDestination: HttpBackend(db.settings),
            LocalDestination: LocalBackend(db.settings),
        }
        self._limiters: dict[str, RateLimiter] = {}

    @property
    def takes_work(self) -> bool:
        return not self.is_stopping and not self._is_outdated

    @property
    def holds_leases(self) -> bool:
        """Whether no lease of this process can have expired. This is false when a frozen process resumes."""
        return time.monotonic() < self._leases_safe_until

    @property
    def calls_in_flight(self) -> int:
        return sum(limiter.in_flight for limiter in self._limiters.values())

    def begin_shutdown(self) -> None:
        self.is_stopping = True

    def note_newer_schema(self) -> None:
        self._is_outdated = True

    def trust_leases_until(self, moment: float) -> None:
        self._leases_safe_until = moment

    async def blocking(self, work: Callable[..., T], *args: Any, owner: Hashable | None = None) -> T:
        """Run `work` on a database thread.

        Work that runs users' SQL must name an `owner`, so that other work need not wait for it if it is slow.
        """
        return await self.threads.run(partial(work, *args), owner)

    def backend(self, destination: Destination) -> Backend[Any]:
        return self._backends[type(destination)]

    def limiter(self, name: str, provider: Provider, *, is_local: bool = False) -> RateLimiter:
        """Return a provider's rate limiter. Local calls have their own, even if a provider has the same name."""
        key = f"{self.key_prefix}{'local-limits' if is_local else 'limits'}:{name}"
        if key not in self._limiters:
            self._limiters[key] = RateLimiter(
                self.redis,
                key,
                provider,
                self.process.id,
                self.settings.lease_seconds,
                lambda: self.blocking(self._reserved_calls, name),
                self.trouble,
            )
            self.tasks.spawn(self._limiters[key].run())
        return self._limiters[key]

    def _reserved_calls(self, provider: str) -> list[Holding]:
        with self.db.transaction() as tx:
            return [Holding(*row) for row in reservations.reserved_calls(tx, provider)]

    async def leave_limiters(self) -> None:
        await asyncio.gather(*(limiter.leave() for limiter in self._limiters.values()))

    async def close_clients(self) -> None:
        """Close the connections to Redis and the backends, without waiting long for a server that hangs."""
        closing = [self.redis.aclose(), *(backend.close() for backend in self._backends.values())]
        await asyncio.wait([self.tasks.spawn(coroutine) for coroutine in closing], timeout=_CLOSING_SECONDS)
