"""Letting a distilled pipeline's student answer a chunk's requests, before any of them becomes a call."""

import time

import msgspec

from registry.db.database import OWN_LOCK_TIMEOUT_MS
from registry.learning.distillation.shapes import Answer
from registry.providers.faults import Fault
from registry.providers.pricing import NOTHING
from registry.transforms.distillation.messages import Predict, Predicted, ServingOptions
from registry.transforms.distillation.routing import Routing
from registry.transforms.per_row.destinations import LocalDestination
from workers.calls.prepare import ReadRows
from workers.calls.results import ResultBuffer
from workers.calls.sizing import MAX_CHUNK_ROWS
from workers.calls.work import Chunk
from workers.context import WorkerContext

_HANDLER = "registry.transforms.distillation.handlers:ServingHandler"
# The first call may have to download the encoder.
_CALL_SECONDS = 300
# Live rows wait for the chunk before them, so a slow student gets chunks that take about this long.
_CHUNK_SECONDS, _LEAST_ROWS = 1.0, 64
# A failed chunk is tried again after a moment. After several in a row, the model answers for a while.
_RETRY_SECONDS, _MAX_FAILURES, _REST_SECONDS = 0.5, 3, 60

_decode = msgspec.json.Decoder(Predicted).decode


class StudentStep:
    """Runs one pipeline's student in a subprocess, one chunk at a time."""

    def __init__(self, context: WorkerContext, pipeline_id: int, results: ResultBuffer) -> None:
        self._context = context
        self._pipeline_id = pipeline_id
        self._results = results
        self._failures = 0
        self._rests_until = 0.0
        self.most_rows = MAX_CHUNK_ROWS

    async def answer(self, chunk: Chunk, read: ReadRows) -> ReadRows:
        """Return the rows with the student's answers as outcomes, and only the other requests left."""
        routing = await self._context.blocking(self._route, chunk, read)
        if routing.has_open_requests:
            question = routing.for_student() if time.monotonic() >= self._rests_until else None
            predicted = await self._predict(question) if question else None
            if question and predicted is None:
                routing.postpone(_RETRY_SECONDS)
            else:
                await self._context.blocking(self._decide, routing, predicted)
        return read._replace(requests=routing.for_model, outcomes=[*read.outcomes, *routing.outcomes])

    def _route(self, chunk: Chunk, read: ReadRows) -> Routing:
        with self._context.db.transaction() as tx:
            return Routing(tx, chunk.prepared.declared.pipeline, read.requests, asks_fallback=bool(chunk.fallback))

    def _decide(self, routing: Routing, predicted: list[tuple[Answer, float]] | None) -> None:
        with self._context.db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            routing.decide(tx, predicted)

    async def _predict(self, question: Predict) -> list[tuple[Answer, float]] | None:
        """Return None if the student has failed, or has just been replaced."""
        options = msgspec.json.encode(ServingOptions(self._context.settings.url("database"), self._pipeline_id))
        destination = LocalDestination(_HANDLER, options, _CALL_SECONDS, processes=1)
        reply = await self._context.backend(destination).send(destination, msgspec.json.encode(question), NOTHING)
        if isinstance(reply, Fault):
            self._failures += 1
            if self._failures >= _MAX_FAILURES:
                self._rests_until = time.monotonic() + _REST_SECONDS
                self._results.add_error(f"the student cannot run, so the model answers its rows: {reply.summary}")
            return None
        self._failures = 0
        predicted = _decode(reply.text)
        if predicted.answers and len(predicted.answers) >= _LEAST_ROWS:
            rows = len(predicted.answers) * _CHUNK_SECONDS / max(predicted.seconds, 1e-6)
            self.most_rows = round(min(max(_LEAST_ROWS, rows), MAX_CHUNK_ROWS))
        return predicted.answers
