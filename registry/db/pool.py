"""The connection pool of long-running processes: worker, beat and serve.

Importing SQLAlchemy takes 0.2 s, so no short command may import this module.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from sqlalchemy import QueuePool, event, exc
from sqlalchemy.pool import ConnectionPoolEntry

from registry.db.connections import Borrowed, Connection, close_if_busy, connect_function
from registry.db.database import Database
from registry.errors import Unreachable
from registry.settings.model import Settings

# A thread may open a transaction inside another, as a run does to record its progress while it holds a snapshot.
# The pool has room for every thread to nest this deep. So no thread waits for a connection while it holds one, which
# could deadlock, and a heartbeat never waits behind slow work. Only a leak can reach the limit.
_CONNECTIONS_PER_THREAD = 3
_WAIT_SECONDS = 5
_UNUSED_SECONDS = 60


def pooled_database(settings: Settings, *, threads: int, must_write: bool = False) -> Database:
    """Return a database for a process in which up to `threads` threads run transactions at once."""
    pool = Pool(connect_function(settings), limit=threads * _CONNECTIONS_PER_THREAD)
    threading.Thread(target=_close_unused_forever, args=(pool,), name="pool", daemon=True).start()
    return Database(settings, must_write=must_write, connections=pool)


def _close_unused_forever(pool: "Pool") -> None:
    """Slow statements and bursts of requests open extra connections, which the process should not keep for good."""
    while True:
        time.sleep(_UNUSED_SECONDS / 2)
        pool.close_idle(_UNUSED_SECONDS)


class Pool:
    """A bounded pool that opens connections on demand, and never lends one that is known to be closed.

    It sends no ping. `Database` tests a connection with the first statements of its transaction instead.
    """

    def __init__(self, connect: Callable[[], Connection], limit: int, wait_seconds: float = _WAIT_SECONDS) -> None:
        self._pool = QueuePool(
            cast("Callable[[], Any]", connect),
            pool_size=limit,
            max_overflow=0,
            timeout=wait_seconds,
            # Lending the most recently used connection lets the surplus ones stay idle until they are closed.
            use_lifo=True,
            # `Database` ends every transaction itself.
            reset_on_return=None,
        )
        self._idle_since: dict[Connection, float] = {}
        self._lock = threading.Lock()
        event.listen(self._pool, "checkout", self._check)

    @contextmanager
    def borrow(self) -> Iterator[Borrowed]:
        try:
            loan = self._pool.connect()
        except exc.TimeoutError:
            raise Unreachable(f"all {self._pool.size()} PostgreSQL connections of this process are in use") from None
        connection = cast("Connection", loan.dbapi_connection)
        try:
            yield Borrowed(connection, loan.info["was_idle"])
        finally:
            close_if_busy(connection)
            if connection.closed:
                self.close_idle()
            else:
                with self._lock:
                    self._idle_since[connection] = time.monotonic()
            loan.close()

    def close_idle(self, seconds: float = 0) -> None:
        """Close the connections that have been idle for at least this long."""
        with self._lock:
            now = time.monotonic()
            for connection, since in list(self._idle_since.items()):
                if now - since >= seconds:
                    del self._idle_since[connection]
                    connection.close()

    def _check(self, connection: Connection, entry: ConnectionPoolEntry, _: object) -> None:
        """Mark a connection as in use. SQLAlchemy answers DisconnectionError by opening another in its place."""
        with self._lock:
            entry.info["was_idle"] = self._idle_since.pop(connection, None) is not None
        if connection.closed:
            raise exc.DisconnectionError
