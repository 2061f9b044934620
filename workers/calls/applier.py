"""Carrying out the decisions that follow from calls, and giving back the calls that will not be made. No I/O."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from registry.queue.outcomes import Dead, Wait
from registry.settings.model import Settings
from workers.calls.attribution import FaultAttributor
from workers.calls.decisions import (
    Answer,
    DeadLetter,
    Decision,
    EndProbe,
    FollowUp,
    Pause,
    RetryRow,
    ShowError,
    SlowDown,
)
from workers.calls.open_calls import OpenCalls
from workers.calls.results import BreakerOpening, ResultBuffer
from workers.calls.retries import RetryPolicy
from workers.calls.work import Call, Chunk, PreparedPipeline


class DecisionApplier:
    """Puts one pipeline's results into `results`, and its follow-up calls and probes into `calls`.

    It sets `wake` when a follow-up call needs budget.
    """

    def __init__(self, settings: Settings, results: ResultBuffer, calls: OpenCalls, wake: asyncio.Event) -> None:
        self._results = results
        self._calls = calls
        self._wake = wake
        self._retries = RetryPolicy(settings.max_attempts, settings.retry_seconds)
        # By `Chunk.fallback`.
        self._attributors: defaultdict[int, FaultAttributor] = defaultdict(FaultAttributor)

    def attributor(self, prepared: PreparedPipeline) -> FaultAttributor:
        """Each model has its own, because one model's answers say nothing about another's failures."""
        return self._attributors[prepared.pipeline.asked_fallback]

    def apply(self, call: Call, decisions: Iterable[Decision]) -> None:
        """Carry out what follows from a call. Results wait in the buffer for the next flush."""
        results, chunk = self._results, call.chunk
        for decision in decisions:
            match decision:
                case Answer():
                    results.add_answer(chunk, decision)
                    if decision.claims[0].attempts:
                        self._retries.note_successful_retry(time.monotonic())
                case FollowUp(follow_up):
                    self._follow_up(follow_up)
                case RetryRow(failed, fault):
                    results.count_failed_attempt()
                    outcome_of = partial(self._retries.outcome, fault=fault, now=time.monotonic())
                    results.withdraw(failed.chunk, failed.requests[0], outcome_of)
                case DeadLetter(failed, stage, error, raw_answer):
                    dead_letter = partial(Dead, stage=stage, error=error, raw_answer=raw_answer)
                    results.withdraw(failed.chunk, failed.requests[0], dead_letter)
                case SlowDown(seconds):
                    self._calls.dispatcher(chunk.prepared).slow_down(seconds)
                case Pause(cause, fault):
                    reason = f"{chunk.prepared.recipe.provider}/{chunk.prepared.recipe.model}: {fault.summary}"
                    results.open_breaker(BreakerOpening(chunk.prepared, cause, reason, fault.retry_after or 0))
                    self.give_back([call, *self.attributor(chunk.prepared).dismiss()])
                    self.give_back(self._calls.remove(lambda waiting: waiting.chunk.fallback == chunk.fallback))
                case EndProbe(closes_breaker):
                    if closes_breaker:
                        results.close_breaker(chunk.prepared)
                    results.end_probe(chunk)
                case ShowError(text):
                    results.add_error(text)

    def _follow_up(self, call: Call) -> None:
        self._calls.add_unreserved(call, time.monotonic())
        self._wake.set()

    def probe_if_needed(self) -> None:
        for attributor in self._attributors.values():
            if failed := attributor.oldest_undecided:
                dispatcher = self._calls.dispatcher(failed.chunk.prepared)
                if attributor.wants_probe(dispatcher.in_flight, dispatcher.scheduler.last_start, time.monotonic()):
                    self.probe(failed.chunk)

    def probe(self, chunk: Chunk) -> None:
        self._results.open_probe(chunk)
        self._follow_up(self.attributor(chunk.prepared).start_probe(chunk))

    def give_back(self, calls: Iterable[Call], seconds: float = 0) -> None:
        """End calls that will not be made, or that told nothing about their rows. The rows keep their attempts."""
        for call in calls:
            if call.reservation_id:
                self._results.add_receipt(call)
            for request in call.requests:
                self._results.withdraw(call.chunk, request, partial(Wait, seconds=seconds))
            if call.is_probe:
                self._results.end_probe(call.chunk)
                attributor = self.attributor(call.chunk.prepared)
                attributor.cancel_probe()
                self.give_back(attributor.dismiss())

    def give_back_waiting(self, is_unwanted: Callable[[Call], bool] = lambda _: True) -> None:
        """Give back the waiting calls that match, and the failed calls that await a verdict."""
        self.give_back(self._calls.remove(is_unwanted))
        for attributor in self._attributors.values():
            self.give_back(attributor.dismiss())
