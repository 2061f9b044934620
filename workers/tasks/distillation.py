"""Reviewing distilled pipelines: audits, rounds and retraining. Only workers of the training queue are offered this."""

import asyncio
from concurrent.futures import wait

import msgspec

from registry.errors import RowmillError
from registry.state import pipelines
from registry.state.leases import Lease, Offer
from registry.subprocesses.child import Program, SubprocessFailed
from registry.subprocesses.pool import SubprocessPool
from registry.transforms.distillation import reviews
from registry.transforms.distillation.messages import TRAINING_HANDLER, TrainingOptions
from registry.transforms.distillation.studies import Superseded
from registry.transforms.registered import per_row_transform_of
from workers.context import WorkerContext

# The subprocess outlasts the pause between two rounds, since importing its libraries takes longer than many a round.
_IDLE_SECONDS = 60
_SHUTDOWN_CHECK_SECONDS = 0.2
_LIMITS = {"timeout": "max_training_seconds", "memory": "max_training_bytes"}


class Reviewer:
    """Does one review at a time, on a thread. Its subprocess belongs to the event loop."""

    def __init__(self, context: WorkerContext, loop: asyncio.AbstractEventLoop) -> None:
        self._context, self._loop = context, loop
        settings = context.settings
        options = msgspec.json.encode(TrainingOptions(settings.training_threads, settings.training_niceness))
        program = Program(TRAINING_HANDLER, options, settings.max_training_bytes)
        self._pool = SubprocessPool(program, size=1, idle_seconds=_IDLE_SECONDS)

    def serve(self, lease: Lease, offer: Offer) -> None:
        assert offer.pipeline_id
        with self._context.db.transaction() as tx:
            pipeline = pipelines.by_id(tx, offer.pipeline_id)
        if pipeline and pipeline.plan and pipeline.plan.distill:
            reviews.review(self._context.db, lease, pipeline.id, per_row_transform_of(pipeline.plan), self._train)

    def _train(self, work: bytes) -> bytes:
        """A shutdown does not wait for the subprocess, since another worker can simply do the same work again."""
        call = self._pool.call(work, self._context.settings.max_training_seconds)
        running = asyncio.run_coroutine_threadsafe(call, self._loop)
        while not wait([running], _SHUTDOWN_CHECK_SECONDS).done:
            if self._context.is_stopping:
                running.cancel()
                asyncio.run_coroutine_threadsafe(self._pool.close(), self._loop).result()
                raise Superseded
        try:
            return running.result()
        except SubprocessFailed as failure:
            if failure.kind not in _LIMITS:
                raise
            raise RowmillError(f"{failure}; see the setting {_LIMITS[failure.kind]}") from None
