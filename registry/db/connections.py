"""Opening connections to Rowmill's database, and the interface through which `Database` borrows them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow

from registry.errors import RowmillError, Unreachable
from registry.settings.model import Settings

Connection = psycopg.Connection[TupleRow]

_DEFAULTS = {
    "connect_timeout": 5,
    "application_name": "rowmill",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


def connect_function(settings: Settings) -> Callable[[], Connection]:
    """Check the database's URL, and return a function that opens a connection or raises Unreachable."""
    try:
        given = conninfo_to_dict(settings.url("database"))
    except psycopg.ProgrammingError:
        raise RowmillError("ROWMILL_DATABASE_URL should look like postgresql://user:password@host/name") from None
    if "," in str(given.get("host", "")):
        given.setdefault("target_session_attrs", "read-write")
    options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}

    def connect() -> Connection:
        try:
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.OperationalError as error:
            cause = " ".join(str(error).split("\n")[0].split())
            raise Unreachable(f"cannot reach PostgreSQL: {cause}; {settings.advice('database')}") from None
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        return connection

    return connect


def close_if_busy(connection: Connection) -> None:
    """Close a returned connection if it is still in a statement or a transaction.

    That happens when a signal handler raises an exception, as Celery's does when beat is stopped.
    """
    if connection.pgconn.transaction_status != TransactionStatus.IDLE:
        connection.close()


class Borrowed(NamedTuple):
    connection: Connection
    # If so, the server may have closed the connection since its last use.
    was_idle: bool


class ConnectionSource(Protocol):
    def borrow(self) -> AbstractContextManager[Borrowed]:
        """Lend a connection. If it comes back closed, the idle ones are closed too, since they are likely broken."""

    def close_idle(self) -> None:
        """Close every connection that is not lent out. The source stays usable."""


class SpareConnection:
    """Keeps one connection between transactions, which is all that a short command needs. See `pool` for the fleet."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._spare: Connection | None = None
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self) -> Iterator[Borrowed]:
        spare = self._swap(None)
        connection = spare or self._connect()
        try:
            yield Borrowed(connection, was_idle=spare is not None)
        finally:
            close_if_busy(connection)
            if displaced := self._swap(None if connection.closed else connection):
                displaced.close()

    def close_idle(self) -> None:
        if spare := self._swap(None):
            spare.close()

    def _swap(self, connection: Connection | None) -> Connection | None:
        with self._lock:
            previous, self._spare = self._spare, connection
        return previous
