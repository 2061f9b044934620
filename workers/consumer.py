"""A Celery consumer that reconnects quickly."""

from functools import partial

from celery.worker.consumer import Consumer
from kombu import Connection


class EagerConsumer(Consumer):
    def ensure_connected(self, conn: Connection) -> Connection:
        """Retry every second. Celery's own backoff leaves a worker without offers for up to 30 s after an outage."""
        conn.ensure_connection = partial(conn.ensure_connection, interval_start=1, interval_step=0, interval_max=1)  # type: ignore[method-assign]
        return super().ensure_connected(conn)
