"""The Celery app of the workers, for `celery -A workers worker`."""

import os
import signal
from typing import Any

from celery import bootsteps, signals
from celery.worker import state

from registry.broker.celery_config import TAKE_OFFER, celery_app
from registry.settings.loading import load_settings
from registry.state.leases import LeaseKind, Offer
from workers.worker import Worker

app = celery_app("worker")


class WorkerStep(bootsteps.StartStopStep):
    """Runs the engine for as long as the worker runs, also while the consumer is reconnecting."""

    engine: Worker | None = None

    def start(self, parent: Any) -> None:
        if "thread" not in parent.pool_cls.__module__ and "solo" not in parent.pool_cls.__module__:
            raise SystemExit("Rowmill's workers need Celery's thread pool; leave --pool out")
        WorkerStep.engine = Worker(load_settings())
        # Its heartbeat tells beat that it takes chunks, so it waits for the consumer.
        signals.worker_ready.connect(self._start_engine)
        # Celery's own handler does the same, but also prints a line that is no part of the structured log.
        signal.signal(signal.SIGTERM, self._begin_shutdown)

    def _begin_shutdown(self, *_: object) -> None:
        state.should_stop = os.EX_OK  # type: ignore[assignment]
        if WorkerStep.engine:
            WorkerStep.engine.limit_shutdown()

    def _start_engine(self, **_: Any) -> None:
        if WorkerStep.engine:
            WorkerStep.engine.start()

    def stop(self, parent: Any) -> None:
        if WorkerStep.engine:
            WorkerStep.engine.stop()


class ProgressStep(bootsteps.StartStopStep):
    """Shows the watchdog that Celery's main thread runs. It starts again whenever the consumer reconnects."""

    timer: Any = None

    def start(self, parent: Any) -> None:
        assert WorkerStep.engine
        watchdog = WorkerStep.engine.watchdog
        watchdog.watch("main thread", waits_for_servers=True)
        self.timer = parent.timer.call_repeatedly(1, watchdog.note_progress, ("main thread",))

    def stop(self, parent: Any) -> None:
        if self.timer:
            self.timer.cancel()


app.steps["worker"].add(WorkerStep)
app.steps["consumer"].add(ProgressStep)


@app.task(name=TAKE_OFFER)
def take_offer(lease_id: int, kind: LeaseKind, pipeline_id: int | None) -> None:
    """Returns at once. The lease, not the message, is what makes sure that the work gets done."""
    if WorkerStep.engine:
        WorkerStep.engine.receive(Offer(lease_id, kind, pipeline_id))
