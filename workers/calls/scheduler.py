"""One pipeline's calls in this process: those that wait for a permit, and those in flight."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from itertools import chain, islice

from registry.providers.pricing import Cost
from workers.calls.caller import Caller
from workers.calls.results import ResultBuffer
from workers.calls.work import Call, PreparedPipeline
from workers.containment import contained
from workers.context import MAX_CALLS_IN_FLIGHT, WorkerContext
from workers.limits.rate_limiter import Demand, RateLimiter

# Until the provider has answered once, few calls go out, so that a wrong key or model costs little.
_FIRST_CALLS, _DOUBLING_SECONDS = 4, 0.25
# Waiting calls should last about this long: enough to fetch more, and too short to keep a live row waiting.
BUFFER_SECONDS = 0.5
_BACKFILL_TURN = 10


class CallScheduler:
    def __init__(
        self,
        context: WorkerContext,
        results: ResultBuffer,
        caller: Caller,
        prepared: PreparedPipeline,
        wake: Callable[[], None],
    ) -> None:
        self._context = context
        self._results = results
        self._caller = caller
        self._wake = wake
        self.prepared = prepared
        self.shares_provider = False
        self._limiter: RateLimiter = context.limiter(prepared.recipe.provider)
        # Probes and repairs, then live rows, then backfills.
        self._urgent, self._live, self._backfill = deque[Call](), deque[Call](), deque[Call]()
        self._pilots: list[asyncio.Task[None]] = []
        self._idle_pilots: list[asyncio.Future[tuple[Call, int]]] = []
        self.flying = 0
        self.last_start = 0.0
        self._turn = 0
        self._unproven_since: float | None = None
        self._starts: deque[tuple[float, int]] = deque()
        self._pause: float | None = None
        self.paused_until = 0.0
        self._correction = 0
        self._tokens_per_byte: float | None = None
        self._output_tokens = 0.0

    @property
    def waiting(self) -> int:
        return len(self._urgent) + len(self._live) + len(self._backfill)

    def add(self, calls: list[Call]) -> None:
        now = time.monotonic()
        for call in calls:
            call.queued_at = now
            (
                self._urgent if call.is_repair or not call.requests else self._live if call.is_live else self._backfill
            ).append(call)
        self._limiter.apply(self)

    def remove(self, unwanted: Callable[[Call], bool]) -> list[Call]:
        removed: list[Call] = []
        for queue in self._urgent, self._live, self._backfill:
            for call in [queue.popleft() for _ in range(len(queue))]:
                (removed if unwanted(call) else queue).append(call)
        return removed

    def longest_wait(self) -> float:
        heads = [queue[0].queued_at for queue in (self._urgent, self._live, self._backfill) if queue]
        return time.monotonic() - min(heads) if heads else 0

    def slow_down(self, seconds: float) -> None:
        self._pause = max(self._pause or 0, seconds)
        self.paused_until = max(self.paused_until, time.monotonic() + seconds)
        self._limiter.apply(self)

    def nudge(self) -> None:
        if self.waiting:
            self._limiter.apply(self)

    def abandon(self) -> None:
        while self._pilots:
            self._pilots.pop().cancel()
        self._idle_pilots.clear()

    def room(self) -> int:
        """How many more calls are worth having ready."""
        now = time.monotonic()
        if now < self.paused_until - BUFFER_SECONDS or not self._limiter.is_reachable:
            return 0
        while self._starts and self._starts[0][0] < now - BUFFER_SECONDS:
            self._starts.popleft()
        pace = max(1, sum(count for _, count in self._starts))
        if self.waiting:
            return pace - self.waiting if self.waiting * 2 <= pace else 0
        limits, provider = self.prepared.plan.limits, self.prepared.provider
        spare = min(provider.max_concurrency, limits.max_concurrency or MAX_CALLS_IN_FLIGHT) - self.flying
        by_rate = [int(rpm / 60 * BUFFER_SECONDS) for rpm in (provider.rpm, limits.rate_rpm) if rpm]
        return pace + max(0, min([spare, *by_rate]))

    def _startable(self) -> int:
        context, caller = self._context, self._caller
        if not context.holds_leases or self._results.is_stuck or self._results.has_failed:
            return 0
        if caller.attributor.is_halting or self._results.is_behind:
            return len(self._urgent)
        most = MAX_CALLS_IN_FLIGHT - context.flying
        if caller.is_proven or not self.flying:
            self._unproven_since = None
        if not caller.is_proven:
            self._unproven_since = self._unproven_since or time.monotonic()
            doublings = min(12, int((time.monotonic() - self._unproven_since) / _DOUBLING_SECONDS))
            most = min(most, (_FIRST_CALLS << doublings) - self.flying)
        return min(self.waiting, max(most, len(self._urgent)))

    def demand(self) -> Demand:
        """The gate serves every pipeline of the provider, so neither this nor `admit` may raise."""
        with contained(self._results.fail):
            return self._demand()
        return Demand(str(self.prepared.pipeline.id), self.prepared.recipe.model, self.flying, 0, 0, 0)

    def admit(self, told: Demand, permits: int, tokens_charged: int, pause_seconds: float) -> None:
        with contained(self._results.fail):
            self._admit(told, permits, tokens_charged, pause_seconds)

    def _demand(self) -> Demand:
        plan, provider = self.prepared.plan, self.prepared.provider
        slots = plan.limits.max_concurrency
        if self.shares_provider and not self._caller.is_proven:
            # If its calls turn out to hang, other pipelines still have the other half.
            slots = min(slots or provider.max_concurrency, max(1, provider.max_concurrency // 2))
        next_calls = list(islice(chain(self._urgent, self._live, self._backfill), 8)) if self._counts_tokens else []
        return Demand(
            pipeline=str(self.prepared.pipeline.id),
            model=plan.question.model,
            in_flight=self.flying,
            waiting=self._startable(),
            tokens_each=sum(map(self._tokens, next_calls)) // max(1, len(next_calls)),
            correction=self._correction,
            rpm=plan.limits.rate_rpm,
            tpm=plan.limits.rate_tpm,
            slots=slots,
            is_trial=self.prepared.trial_id is not None,
            pause=self._pause,
        )

    def _admit(self, told: Demand, permits: int, tokens_charged: int, pause_seconds: float) -> None:
        now = time.monotonic()
        self._correction -= told.correction + tokens_charged
        if self._pause == told.pause:
            self._pause = None
        if pause_seconds:
            self.paused_until = now + pause_seconds
        # A refusal may have come while the permits were on their way.
        count = 0 if self._pause else min(permits, self._startable())
        if told.waiting and not permits and not self.flying:
            self._results.flush.is_rate_limited = True
        for _ in range(count):
            self._start(self._next())
        if count:
            self.last_start = now
            self._starts.append((now, count))
            self._wake()

    def _next(self) -> Call:
        self._turn += 1
        has_its_turn = self._backfill and self._turn % _BACKFILL_TURN == 0
        return (self._urgent or (self._backfill if has_its_turn else self._live or self._backfill)).popleft()

    def _start(self, call: Call) -> None:
        if call.chunk.is_lost:
            self._caller.give_back(call)
            return
        estimate = self._tokens(call) if self._counts_tokens else 0
        self._count_flying(+1)
        self._correction += estimate
        if self._idle_pilots:
            self._idle_pilots.pop().set_result((call, estimate))
        else:
            self._pilots.append(self._context.spawn(self._pilot(call, estimate)))

    async def _pilot(self, call: Call, estimate: int) -> None:
        """Makes one call after another, because waking a task costs a third of what making one does."""
        create_future = asyncio.get_running_loop().create_future
        while True:
            try:
                billed = await self._caller.make(call)
                if estimate:
                    self._correction += billed.tokens - estimate
                    self._learn(call, billed)
            except (asyncio.CancelledError, GeneratorExit):
                raise
            except BaseException as error:
                # As `contained` does, without its cost for each call.
                self._results.fail(error)
                if call.reservation_id:
                    # Nobody knows whether the request went out.
                    self._results.receipt(call, call.worst)
            finally:
                self._count_flying(-1)
                self._limiter.release()
            del call
            self._idle_pilots.append(create_future())
            call, estimate = await self._idle_pilots[-1]

    def _count_flying(self, change: int) -> None:
        self.flying += change
        self._context.flying += change
        self._results.in_flight += change

    @property
    def _counts_tokens(self) -> bool:
        return bool(self.prepared.provider.tpm or self.prepared.plan.limits.rate_tpm)

    def _tokens(self, call: Call) -> int:
        """The worst case would leave most of a token limit unused, so it serves only until a call has been billed."""
        if self._tokens_per_byte is None:
            return call.worst.tokens
        return 1 + round(len(call.body) * self._tokens_per_byte + len(call.requests) * self._output_tokens)

    def _learn(self, call: Call, billed: Cost) -> None:
        if billed.tokens and call.requests and not billed.failed_calls:
            weight, ratio = (1.0, 0.0) if self._tokens_per_byte is None else (0.1, self._tokens_per_byte)
            self._tokens_per_byte = ratio + weight * (billed.input_tokens / len(call.body) - ratio)
            self._output_tokens += weight * (billed.output_tokens / len(call.requests) - self._output_tokens)
