"""One process's client of a provider's fleet-wide rate limiter, whose rules are in `rate_limiter.lua`.

In each exchange with Redis, the process reports the demand of all its pipelines and receives their permits.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Struct
from redis import RedisError
from redis.asyncio import Redis

from registry.broker import redis_checks
from registry.db.errors import DATABASE_ERRORS
from registry.logs import Trouble
from registry.settings.providers import Provider

_SCRIPT = Path(__file__).with_suffix(".lua")
_FAILURES = (RedisError, OSError, *DATABASE_ERRORS)

# The time between exchanges: after a call has ended, while calls wait for permits, and while calls are only in flight.
_GATHER_SECONDS, _POLL_SECONDS, _KEEP_ALIVE_SECONDS = 0.004, 0.02, 0.5
# Permits that took longer than this to arrive are dropped, because they were granted for a moment that has passed.
_STALE_SECONDS = 1.0


class Demand(Struct, omit_defaults=True):
    """What one pipeline in this process has in flight and wants to start, and the pipeline's own limits."""

    pipeline: str
    model: str
    in_flight: int
    waiting: int
    tokens_each: int
    # Tokens that earlier calls used beyond what they were charged. Below zero it is a refund.
    correction: int
    # The same two for the limits that the provider states for the model, as the time that they need to recover.
    microseconds_each: int = 0
    time_correction: int = 0
    rpm: int | None = None
    tpm: int | None = None
    slots: int | None = None
    is_trial: bool = False
    # The provider asked for no calls for this many seconds.
    pause: float | None = None


class Permits(Struct, gc=False):
    """The answer to a demand: how many calls may start, and what was charged for them."""

    count: int
    tokens_charged: int = 0
    microseconds_charged: int = 0
    # How long the provider still wants no calls.
    pause_seconds: float = 0
    # A running total of the time in which any worker's calls of this pipeline have waited for a limit.
    limited_seconds: float = 0


class Holding(Struct):
    """The calls that a worker has reserved in PostgreSQL for a pipeline, and may therefore have in flight."""

    holder: str
    pipeline: str
    calls: int


class _Report(Struct, omit_defaults=True):
    holder: str
    lease_seconds: float
    slots: int
    demands: list[Demand]
    rpm: int | None = None
    tpm: int | None = None
    # What the fleet may have in flight, sent when Redis has lost the state or has been unreachable.
    holdings: list[Holding] | None = None


class Requester(Protocol):
    """A source of calls. Neither method may raise, because one exchange serves every pipeline of the provider."""

    def demand(self) -> Demand: ...

    def admit(self, demand: Demand, permits: Permits) -> None: ...


class RateLimiter:
    """Obtains permits for the requesters of one provider, for as long as `run` is running."""

    def __init__(
        self,
        redis: Redis,
        key: str,
        provider: Provider,
        holder: str,
        lease_seconds: float,
        holdings: Callable[[], Awaitable[list[Holding]]],
        trouble: Trouble,
    ) -> None:
        self._pool = redis.connection_pool
        self._trouble = trouble
        self._script = redis.register_script(_SCRIPT.read_bytes())
        self._key = key
        self._blank = _Report(holder, lease_seconds, provider.max_concurrency, [], provider.rpm, provider.tpm)
        self._holdings = holdings
        self._requesters: dict[Requester, None] = {}
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._reported_in_flight = self._freed = 0
        self.in_flight = 0
        # The requesters that the last exchange left with waiting calls.
        self.unserved_requesters = 0
        self.is_reachable = True

    def apply(self, requester: Requester) -> None:
        """Include the requester in every exchange, until it reports no calls waiting and none in flight."""
        self._requesters[requester] = None
        self._wake.set()

    def acquire(self) -> None:
        """Count a call that starts with a permit."""
        self.in_flight += 1

    def release(self) -> None:
        """Free the slot of a call that has ended.

        An exchange costs as much CPU as a call, so calls that end within a few milliseconds share one exchange.
        """
        self.in_flight -= 1
        self._freed += 1
        if self._freed * 3 >= self._reported_in_flight:
            self._wake.set()
        elif self._freed == 1:
            self._wake_in(_GATHER_SECONDS)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if not self._requesters:
                self._trouble.clear("rate limiter")
                continue
            try:
                has_waiting = await self._exchange()
            except _FAILURES as error:
                self.is_reachable = False
                await self._note_failure(error)
                await asyncio.sleep(0.2)
                self._wake.set()
            else:
                self.is_reachable = True
                self._trouble.clear("rate limiter")
                if self._freed:
                    self._wake_in(_GATHER_SECONDS)
                else:
                    self._wake_in(_POLL_SECONDS if has_waiting else _KEEP_ALIVE_SECONDS)

    async def leave(self) -> None:
        """Give this process's slots back at shutdown, so that other workers need not wait for them to expire."""
        with suppress(*_FAILURES):
            await self._exchange()

    async def _note_failure(self, error: Exception) -> None:
        if isinstance(error, RedisError | OSError):
            self._trouble.note_failure("rate limiter", redis_checks.describe(error))
            # The address may lead to another server by now.
            with suppress(RedisError, OSError):
                await self._pool.disconnect(inuse_connections=False)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._wake.set)

    async def _exchange(self) -> bool:
        """Report each requester's demand and hand it its permits. Return whether any call is left waiting."""
        self._freed = 0
        began, requesters = time.monotonic(), self._requesters
        report = msgspec.structs.replace(self._blank, demands=[requester.demand() for requester in requesters])
        # A requester that applies during the exchange must not be dropped because of its earlier, empty demand.
        self._requesters = {}
        try:
            if not self.is_reachable:
                report.holdings = await self._holdings()
            replies = await self._script([self._key], [msgspec.json.encode(report)])
            if replies is None:
                report.holdings = await self._holdings()
                replies = await self._script([self._key], [msgspec.json.encode(report)])
        except BaseException:
            self._requesters |= requesters
            raise
        is_fresh = time.monotonic() - began < _STALE_SECONDS
        self._reported_in_flight = self.unserved_requesters = 0
        for requester, demand, reply in zip(requesters, report.demands, replies, strict=True):
            permits, tokens, pause_ms, microseconds, limited_ms = reply
            if demand.in_flight or demand.waiting:
                self._requesters[requester] = None
            self._reported_in_flight += demand.in_flight + permits
            usable = permits if is_fresh else 0
            if demand.waiting > usable:
                self.unserved_requesters += 1
            requester.admit(demand, Permits(usable, tokens, microseconds, pause_ms / 1000, limited_ms / 1000))
        return self.unserved_requesters > 0
