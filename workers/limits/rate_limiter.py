"""The gate that every call passes. `gate.lua` holds its rules; this is one process's conversation with it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
import psycopg
from msgspec import Struct
from redis import RedisError
from redis.asyncio import Redis

from registry.broker import redis_checks
from registry.errors import Unreachable
from registry.logs import Trouble
from registry.settings.model import Provider

_SCRIPT = Path(__file__).with_suffix(".lua")
_FAILURES = (RedisError, OSError, psycopg.Error, Unreachable)

# Seconds between exchanges: while calls end one by one, while calls wait, and while calls only fly.
_GATHER, _POLL, _KEEP_ALIVE = 0.004, 0.02, 0.5
# Permits that took longer than this to arrive were counted for a time that has passed.
_STALE_SECONDS = 1.0


class Demand(Struct, omit_defaults=True):
    pipeline: str
    model: str
    flying: int
    waiting: int
    tokens_each: int
    # Tokens that earlier calls used beyond what they were charged. Below zero it is a refund.
    correction: int
    rpm: int | None = None
    tpm: int | None = None
    slots: int | None = None
    is_trial: bool = False
    # The provider asked for no calls for this many seconds.
    pause: float | None = None


class Holding(Struct):
    holder: str
    pipeline: str
    calls: int


class _Report(Struct, omit_defaults=True):
    holder: str
    lease_seconds: float
    slots: int
    lanes: list[Demand]
    rpm: int | None = None
    tpm: int | None = None
    # What the fleet may have in flight, for a gate that has lost its state or has been out of reach.
    holdings: list[Holding] | None = None


class Requester(Protocol):
    def demand(self) -> Demand: ...

    def admit(self, told: Demand, permits: int, tokens_charged: int, pause_seconds: float) -> None: ...


class RateLimiter:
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
        self._applicants: dict[Requester, None] = {}
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._flying = self._freed = 0
        self.is_reachable = True

    def apply(self, requester: Requester) -> None:
        """It has calls to start. It stays until it reports none waiting and none in flight."""
        self._applicants[requester] = None
        self._wake.set()

    def release(self) -> None:
        """A call has ended. An exchange costs as much as a call does, so those of a few milliseconds share one."""
        self._freed += 1
        if self._freed * 3 >= self._flying:
            self._wake.set()
        elif self._freed == 1:
            self._wake_in(_GATHER)

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if not self._applicants:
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
                self._trouble.clear("gate")
                self._wake_in(_GATHER if self._freed else _POLL if has_waiting else _KEEP_ALIVE)

    async def leave(self) -> None:
        """Give the last slots back now, and not when they would expire."""
        with suppress(*_FAILURES):
            await self._exchange()

    async def _note_failure(self, error: Exception) -> None:
        if isinstance(error, RedisError | OSError):
            self._trouble.note("gate", redis_checks.describe(error))
            # The address may lead to another server by now.
            with suppress(RedisError, OSError):
                await self._pool.disconnect(inuse_connections=False)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._wake.set)

    async def _exchange(self) -> bool:
        """Returns whether any call is left waiting."""
        self._freed = 0
        began, applicants = time.monotonic(), self._applicants
        report = msgspec.structs.replace(self._blank, lanes=[requester.demand() for requester in applicants])
        # Whoever applies during the exchange must not be dropped for what they reported before it.
        self._applicants = {}
        try:
            if not self.is_reachable:
                report.holdings = await self._holdings()
            replies = await self._script([self._key], [msgspec.json.encode(report)])
            if replies is None:
                report.holdings = await self._holdings()
                replies = await self._script([self._key], [msgspec.json.encode(report)])
        except BaseException:
            self._applicants |= applicants
            raise
        is_fresh = time.monotonic() - began < _STALE_SECONDS
        self._flying, has_waiting = 0, False
        for requester, told, (permits, charged, pause_ms) in zip(applicants, report.lanes, replies, strict=True):
            if told.flying or told.waiting:
                self._applicants[requester] = None
            self._flying += told.flying + permits
            has_waiting |= told.waiting > permits * is_fresh
            requester.admit(told, permits * is_fresh, charged, pause_ms / 1000)
        return has_waiting
