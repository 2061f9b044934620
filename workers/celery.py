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
    """Runs Rowmill's `Worker` for as long as Celery's worker runs, also while the consumer is reconnecting."""

    worker: Worker | None = None

    def start(self, parent: Any) -> None:
        if "thread" not in parent.pool_cls.__module__ and "solo" not in parent.pool_cls.__module__:
            raise SystemExit("Rowmill's workers need Celery's thread pool; leave --pool out")
        WorkerStep.worker = Worker(load_settings())
        # The heartbeat tells beat that this worker takes offers, so it must not start before the consumer has.
        signals.worker_ready.connect(self._start_worker)
        # Celery's own handler does the same, but also prints a line that is no part of the structured log.
        signal.signal(signal.SIGTERM, self._begin_shutdown)

    def _begin_shutdown(self, *_: object) -> None:
        state.should_stop = os.EX_OK  # type: ignore[assignment]
        if WorkerStep.worker:
            WorkerStep.worker.limit_shutdown()

    def _start_worker(self, **_: Any) -> None:
        if WorkerStep.worker:
            WorkerStep.worker.start()

    def stop(self, parent: Any) -> None:
        if WorkerStep.worker:
            WorkerStep.worker.stop()


class ProgressStep(bootsteps.StartStopStep):
    """Tells the watchdog that Celery's main thread is alive. The step restarts whenever the consumer reconnects."""

    timer: Any = None

    def start(self, parent: Any) -> None:
        assert WorkerStep.worker
        watchdog = WorkerStep.worker.watchdog
        watchdog.watch("main thread", waits_for_servers=True)
        self.timer = parent.timer.call_repeatedly(1, watchdog.note_progress, ("main thread",))

    def stop(self, parent: Any) -> None:
        if self.timer:
            self.timer.cancel()


app.steps["worker"].add(WorkerStep)
app.steps["consumer"].add(ProgressStep)


@app.task(name=TAKE_OFFER)
def take_offer(lease_id: int, kind: LeaseKind, pipeline_id: int | None) -> None:
    """Pass an offer to the event loop and return at once. The lease, not the message, ensures that work is done."""
    if WorkerStep.worker:
        WorkerStep.worker.receive(Offer(lease_id, kind, pipeline_id))
