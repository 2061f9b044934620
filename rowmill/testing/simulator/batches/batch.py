"""One batch's life, whichever provider has it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

from rowmill.testing.simulator.calls import ReceivedCall
from rowmill.testing.simulator.dialects import SimulatedDialect
from rowmill.testing.simulator.models import Models
from rowmill.testing.simulator.replies import NORMALLY, rejection, reply_to
from rowmill.testing.simulator.stats import BatchProgress, BatchStatus
from rowmill.testing.simulator.wire import HttpReply, RequestHead

WINDOW_SECONDS = 86_400

# By custom_id. An unfinished request has no reply.
BatchResults = list[tuple[str, HttpReply | None]]


class SimulatedBatch(ABC):
    """A batch, which belongs to the model of its first request. All its answers are made and billed when it ends."""

    dialect: SimulatedDialect

    def __init__(self, id: str, requests: list[tuple[str, ReceivedCall]], models: Models) -> None:
        self.id = id
        self.model_name = requests[0][1].model if requests else ""
        self.model = models[self.model_name]
        self.progress = BatchProgress(id, "validating", len(requests))
        self.times: dict[BatchStatus, float] = {"validating": time.time()}
        self._requests = requests
        self._models = models
        self._shares = Counter(models[call.model] for _, call in requests)
        self._records: dict[str, dict[str, Any]] = {}
        self._finishes = self.model.behaviour.batch_finishes
        self._waits = 0

    @abstractmethod
    def describe(self, head: RequestHead) -> dict[str, Any]: ...

    @abstractmethod
    def _publish(self, results: BatchResults) -> None: ...

    def fits_queue(self) -> bool:
        return all(model.can_queue(requests) for model, requests in self._shares.items())

    def start(self) -> None:
        self._enter("in_progress")
        for model, requests in self._shares.items():
            model.queued += requests
            model.counts.batched += requests
        for custom_id, call in self._requests:
            call.batch = self.id
            if (model := self._models[call.model]).behaviour.record:
                self._records[custom_id] = model.record(call)
        behaviour = self.model.behaviour
        self._waits = 2 if behaviour.batch_hold else 1
        if behaviour.batch_hold:
            self.model.held_batches.append(self._wake)
        if behaviour.batch_seconds:
            asyncio.get_running_loop().call_later(behaviour.batch_seconds, self._wake)
        else:
            self._wake()

    def fail(self) -> None:
        self._requests = []
        self._enter("failed")

    def cancel(self, head: RequestHead) -> dict[str, Any]:
        """Describes the batch as cancelling, which only this reply shows."""
        self._enter("cancelling")
        description = self.describe(head)
        self._end("cancelled", self._finishes or 0)
        return description

    def _wake(self) -> None:
        self._waits -= 1
        if not self._waits and self.progress.status == "in_progress":
            total = len(self._requests)
            finishes = total if self._finishes is None else self._finishes
            self._end("expired" if finishes < total else "completed", finishes)

    def _end(self, status: BatchStatus, finishes: int) -> None:
        results: BatchResults = [
            (custom_id, self._answer(call) if position < finishes else None)
            for position, (custom_id, call) in enumerate(self._requests)
        ]
        for custom_id, reply in results:
            if reply and (record := self._records.get(custom_id)):
                record["status"] = reply.status
        for model, requests in self._shares.items():
            model.queued -= requests
        self._requests, self._records = [], {}
        self._enter(status)
        # A shuffle could leave a small batch in order, and hide a client that matches by position.
        self._publish(results[::-1])

    def _answer(self, call: ReceivedCall) -> HttpReply:
        dialect, model = self.dialect, self._models[call.model]
        if refusal := rejection(dialect, call, model):
            return refusal
        rule, answered = model.rule_for(call), model.counts.batch.answered
        reply = reply_to(dialect, call, model, NORMALLY if rule.fault == "hold" else rule)
        self.progress.answered += model.counts.batch.answered - answered
        return reply or dialect.error(500, "The server had an error while processing the request.")

    def _enter(self, status: BatchStatus) -> None:
        self.progress.status = status
        self.times[status] = time.time()
