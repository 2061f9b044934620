"""Starting calls when the rate limiter permits them, in the order that `scheduler.py` decides."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from registry.providers.pricing import Cost
from registry.providers.rate_limits import counting_of
from workers.backends.backend import MAX_CALLS_IN_FLIGHT
from workers.calls.attribution import FaultAttributor
from workers.calls.metering import NO_CHARGE, CallMeter, Charge
from workers.calls.results import ResultBuffer
from workers.calls.scheduler import CallScheduler
from workers.calls.work import Call, PreparedPipeline
from workers.containment import FailureLatch, contained
from workers.context import WorkerContext
from workers.limits.rate_limiter import Demand, Permits

# The tokens that a permit is charged are the average estimate of this many waiting calls.
_SAMPLED_CALLS = 8


class Dispatcher:
    """Holds one pipeline's calls to one provider, and runs `make_call` for each call that gets a permit.

    It holds calls back while `results` cannot be stored fast enough, or while `attributor` awaits a verdict. It sets
    `wake` when calls have started, since that makes room for more.
    """

    def __init__(
        self,
        context: WorkerContext,
        prepared: PreparedPipeline,
        make_call: Callable[[Call], Awaitable[Cost]],
        results: ResultBuffer,
        attributor: FaultAttributor,
        failure: FailureLatch,
        wake: asyncio.Event,
    ) -> None:
        self._context = context
        self._make_call = make_call
        self._results = results
        self._attributor = attributor
        self._failure = failure
        self._wake = wake
        self._limiter = context.limiter(prepared.recipe.provider, prepared.provider, is_local=prepared.recipe.is_local)
        self.scheduler = CallScheduler()
        self.in_flight = 0
        # As the rate limiter last gave it.
        self.limited_seconds = 0.0
        self._tasks: list[asyncio.Task[None]] = []
        self._idle_tasks: list[asyncio.Future[tuple[Call, Charge]]] = []
        self._meter = CallMeter()
        # What the rate limiter has not been told yet: a pause that the provider asked for, and miscounted charges.
        self._pause_seconds: float | None = None
        self._token_correction = self._time_correction = 0
        self._charge_each = NO_CHARGE
        self._prepared = prepared
        self.use_limits_of(prepared, shares_provider=False)

    def use_limits_of(self, prepared: PreparedPipeline, *, shares_provider: bool) -> None:
        """Apply this revision's limits from now on. `shares_provider` says whether other pipelines call it too."""
        if self._prepared is not prepared:
            self._charge_each = NO_CHARGE
        self._prepared = prepared
        self._shares_provider = shares_provider
        self._tpm = min(filter(None, (prepared.provider.tpm, prepared.plan.limits.rate_tpm)), default=0)
        limits, has_files = prepared.format.destination.limits, prepared.format.complete_files is not None
        self._meter.use(counting_of(prepared.provider), limits, tpm=self._tpm, has_files=has_files)

    @property
    def _backend_slots(self) -> int:
        destination = self._prepared.format.destination
        return self._context.backend(destination).slots(destination)

    def add(self, calls: Iterable[Call]) -> None:
        """Queue calls whose budget is reserved."""
        self.scheduler.add(calls, time.monotonic())
        self._limiter.apply(self)

    def slow_down(self, seconds: float) -> None:
        """Pause the calls to this model in the whole fleet."""
        self._pause_seconds = max(self._pause_seconds or 0, seconds)
        self.scheduler.pause_until(time.monotonic() + seconds)
        self._limiter.apply(self)

    def request_permits(self) -> None:
        """Apply to the rate limiter again, which forgets a requester whose waiting calls were all held back."""
        if self.scheduler.waiting:
            self._limiter.apply(self)

    def cancel_calls(self) -> None:
        while self._tasks:
            self._tasks.pop().cancel()
        self._idle_tasks.clear()

    def room(self) -> int:
        """Return how many more calls are worth preparing."""
        if not self._limiter.is_reachable:
            return 0
        limits, provider = self._prepared.plan.limits, self._prepared.provider
        slots = min(provider.max_concurrency, limits.max_concurrency or MAX_CALLS_IN_FLIGHT, self._backend_slots)
        tokens, microseconds = self._charge_each
        rates = (
            provider.rpm,
            limits.rate_rpm,
            self._tpm / tokens if tokens else 0,
            60e6 / microseconds if microseconds else 0,
        )
        rpm = min(filter(None, rates), default=None)
        # Calls beyond the pipeline's share would wait for permits until they are given back.
        sharers = 1 + self._limiter.unserved_requesters
        free_slots = (slots - self.in_flight) // sharers
        return self.scheduler.room(time.monotonic(), free_slots=free_slots, rpm=rpm and rpm / sharers)

    def demand(self) -> Demand:
        """Tell the rate limiter what is in flight and what could start."""
        with contained(self._failure.report):
            return self._demand()
        return Demand(str(self._prepared.pipeline.id), self._prepared.recipe.model, self.in_flight, 0, 0, 0)

    def admit(self, demand: Demand, permits: Permits) -> None:
        """Start a call for each permit that the rate limiter gave in reply to `demand`."""
        with contained(self._failure.report):
            self._admit(demand, permits)

    def _startable(self) -> int:
        now = time.monotonic()
        if not self._context.holds_leases or self._results.is_stuck or self._failure.has_failed:
            return 0
        if self._attributor.is_halting or self._results.is_behind(now):
            return self.scheduler.urgent
        return self.scheduler.startable(
            now,
            in_flight=self.in_flight,
            free_in_process=min(
                MAX_CALLS_IN_FLIGHT - self._context.calls_in_flight, self._backend_slots - self.in_flight
            ),
            has_answered=self._attributor.has_answered,
        )

    def _demand(self) -> Demand:
        prepared = self._prepared
        limits, provider = prepared.plan.limits, prepared.provider
        slots = limits.max_concurrency
        if self._shares_provider and not self._attributor.has_answered:
            # If this pipeline's calls turn out to hang, the other pipelines still have half of the slots.
            slots = min(slots or provider.max_concurrency, max(1, provider.max_concurrency // 2))
        if self._meter.is_needed and (sample := self.scheduler.peek(_SAMPLED_CALLS)):
            totals = map(sum, zip(*map(self._meter.estimate, sample), strict=True))
            self._charge_each = Charge(*(total // len(sample) for total in totals))
        return Demand(
            pipeline=str(prepared.pipeline.id),
            model=prepared.recipe.model,
            in_flight=self.in_flight,
            waiting=self._startable(),
            tokens_each=self._charge_each.tokens,
            correction=self._token_correction,
            microseconds_each=self._charge_each.microseconds,
            time_correction=self._time_correction,
            rpm=limits.rate_rpm,
            tpm=limits.rate_tpm,
            slots=slots,
            is_trial=prepared.trial_id is not None,
            pause=self._pause_seconds,
        )

    def _admit(self, demand: Demand, permits: Permits) -> None:
        now = time.monotonic()
        self.limited_seconds = permits.limited_seconds
        self._token_correction -= demand.correction + permits.tokens_charged
        self._time_correction -= demand.time_correction + permits.microseconds_charged
        if self._pause_seconds == demand.pause:
            self._pause_seconds = None
        if permits.pause_seconds:
            self.scheduler.pause_until(now + permits.pause_seconds)
        if demand.waiting and not permits.count and not self.in_flight:
            self._results.note_rate_limit()
        # A 429 may have come while the permits were on their way.
        count = 0 if self._pause_seconds else min(permits.count, self._startable())
        if count:
            self._start(self.scheduler.take(count, now))
            self._wake.set()

    def _start(self, calls: list[Call]) -> None:
        for call in calls:
            estimate = NO_CHARGE
            if self._meter.is_needed:
                estimate = self._meter.estimate(call)
                self._correct(estimate, NO_CHARGE)
            self.in_flight += 1
            self._limiter.acquire()
            if self._idle_tasks:
                self._idle_tasks.pop().set_result((call, estimate))
            else:
                self._tasks.append(self._context.tasks.spawn(self._make_calls(call, estimate)))

    def _correct(self, charge: Charge, earlier: Charge) -> None:
        """Have the rate limiter take this charge in place of an earlier one."""
        self._token_correction += charge.tokens - earlier.tokens
        self._time_correction += charge.microseconds - earlier.microseconds

    async def _make_calls(self, call: Call, estimate: Charge) -> None:
        """Make this call, and then each call that `_start` hands over. Waking a task costs a third of creating one."""
        create_future = asyncio.get_running_loop().create_future
        while True:
            try:
                billed = await self._make_call(call)
                if self._meter.is_needed:
                    self._correct(self._meter.settle(call, billed), estimate)
            except (asyncio.CancelledError, GeneratorExit):
                raise
            except BaseException as error:
                # This is what `contained` does, without the cost of a context manager for each call.
                self._failure.report(error)
                if call.reservation_id:
                    # Nobody knows whether the request went out.
                    self._results.add_receipt(call, call.worst)
            finally:
                self.in_flight -= 1
                self._limiter.release()
            del call
            if not self.in_flight and not self.scheduler.waiting:
                # Otherwise each of hundreds of pipelines would keep as many tasks as it ever had calls in flight.
                self.cancel_calls()
                return
            self._idle_tasks.append(create_future())
            call, estimate = await self._idle_tasks[-1]
