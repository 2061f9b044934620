"""Ends one of Rowmill's transactions when another session's DDL, TRUNCATE or LOCK waits for it.

Such a statement waits in the table's lock queue, and all of the application's reads and writes queue behind it.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet

import psycopg
from psycopg.rows import TupleRow

from registry.db.connections import Connection
from registry.db.errors import GaveWay
from registry.db.statements import Statements
from registry.errors import RowmillError

log = logging.getLogger(__name__)
sql = Statements(__file__)


# A transaction is checked once it is this old, and then at this interval.
_CHECK_SECONDS = 0.2
# The watcher keeps its connection for this long after its last check, unless no transaction is open at all.
_KEEP_CONNECTION_SECONDS = 5
# A query would fix the transaction's snapshot and isolation level, so it runs in a transaction of its own.
# The chain starts the next transaction at once, and a pooler therefore keeps the same server process.
_PID_QUERY = "SELECT pg_backend_pid(); COMMIT AND CHAIN;"


class WatchedTransaction:
    """An open transaction that the watcher may interrupt."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.started_at = time.monotonic()
        self.was_cancelled = False
        self.was_terminated = False
        self._is_open = True
        # The transaction cannot end while a signal is being sent, so no signal reaches a later transaction.
        self._lock = threading.Lock()

    def interrupt(self, watcher: Connection) -> None:
        """Cancel the transaction's statement. If it still holds its locks at the next check, end its session.

        A cancel does nothing to a session that is waiting for its client, such as an export to a slow disk.
        """
        with self._lock:
            if not self._is_open:
                return
            self.was_terminated = self.was_cancelled
            self.was_cancelled = True
            watcher.execute(sql("terminate" if self.was_terminated else "cancel"), {"pid": self.pid})

    def close(self) -> None:
        with self._lock:
            self._is_open = False


class LockWatcher:
    """Watches the transactions on one database. It sends no query while all of them are short."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._transactions: set[WatchedTransaction] = set()
        # Connections with no pooler in between, whose server process is the one that the handshake named.
        self._direct: WeakSet[Connection] = WeakSet()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def pid_query(self, connection: Connection) -> str:
        """Return the SQL that finds a transaction's server process, or nothing if that is already known."""
        return "" if connection in self._direct else _PID_QUERY

    @contextmanager
    def watching(self, cursor: psycopg.Cursor[TupleRow]) -> Iterator[WatchedTransaction]:
        """Watch the transaction whose `pid_query` the cursor ran, until the block ends. Commit after the block.

        Raises GaveWay if the transaction was interrupted, even if the block caught the error that this caused.
        """
        transaction = WatchedTransaction(self._pid(cursor))
        self._add(transaction)
        try:
            yield transaction
        except Exception:
            if not transaction.was_cancelled:
                raise
        finally:
            transaction.close()
            with self._lock:
                self._transactions.discard(transaction)
            if transaction.was_terminated:
                cursor.connection.close()
        if transaction.was_cancelled:
            log.info("gave way to another session's DDL, TRUNCATE or LOCK")
            raise GaveWay

    def _pid(self, cursor: psycopg.Cursor[TupleRow]) -> int:
        connection = cursor.connection
        if connection in self._direct:
            return connection.info.backend_pid
        ((pid,),) = next(result for result in cursor.results() if result.statusmessage == "SELECT 1").fetchall()
        if pid == connection.info.backend_pid:
            self._direct.add(connection)
        return int(pid)

    def _add(self, transaction: WatchedTransaction) -> None:
        with self._lock:
            self._transactions.add(transaction)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="lock-watcher", daemon=True)
                # Python 3.12 starts no thread once the interpreter has begun to shut down.
                with suppress(RuntimeError):
                    self._thread.start()

    def _long_transactions(self) -> list[WatchedTransaction] | None:
        """Return the transactions that are old enough to check, or None if none is open and the thread should end."""
        with self._lock:
            if not self._transactions:
                self._thread = None
                return None
            started_by = time.monotonic() - _CHECK_SECONDS
            return [transaction for transaction in self._transactions if transaction.started_at <= started_by]

    def _run(self) -> None:
        connection: Connection | None = None
        checked_at = 0.0
        has_warned = False
        time.sleep(_CHECK_SECONDS)
        while (transactions := self._long_transactions()) is not None:
            if transactions:
                checked_at = time.monotonic()
                try:
                    if connection is None or connection.closed:
                        connection = self._connect()
                    _interrupt_blockers(connection, transactions)
                except (psycopg.Error, RowmillError) as error:
                    if not has_warned:
                        log.warning("cannot check for waiting locks", extra={"error": type(error).__name__})
                    has_warned = True
            elif connection and time.monotonic() - checked_at > _KEEP_CONNECTION_SECONDS:
                connection.close()
            time.sleep(_CHECK_SECONDS)
        if connection:
            connection.close()


def _interrupt_blockers(watcher: Connection, transactions: list[WatchedTransaction]) -> None:
    # One transaction, so that a pooler cannot make the watcher wait for a server while it holds up another thread.
    with watcher.transaction():
        blockers = {pid for (pid,) in watcher.execute(sql.script("blockers")).set_result(-1)}
        for transaction in transactions:
            if transaction.pid in blockers:
                transaction.interrupt(watcher)
