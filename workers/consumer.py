"""Celery's consumer, made quicker to come back."""

from functools import partial

from celery.worker.consumer import Consumer
from kombu import Connection


class EagerConsumer(Consumer):
    def ensure_connected(self, conn: Connection) -> Connection:
        """Left alone, it tries ever more seldom, and stays deaf for up to 30 s after a long outage of Redis."""
        conn.ensure_connection = partial(conn.ensure_connection, interval_start=1, interval_step=0, interval_max=1)  # type: ignore[method-assign]
        return super().ensure_connected(conn)
