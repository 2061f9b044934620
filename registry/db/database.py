"""Transactions on Rowmill's database. Nothing relies on session state, so a pooler in transaction mode works."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from typing import Any, Self, TypeVar

import msgspec
import psycopg
from psycopg.rows import TupleRow, dict_row

from registry.db.connections import Connection, ConnectionSource, SpareConnection, connect_function
from registry.db.errors import READ_ONLY_MESSAGE, ROW_ERRORS, ReadOnlyServer, is_row_error
from registry.db.lock_watcher import LockWatcher
from registry.db.retries import retry_on_lock
from registry.settings.model import Settings

T = TypeVar("T")
R = TypeVar("R")

# Below PostgreSQL's default deadlock_timeout of 1 s, so that in a deadlock it is Rowmill that gives way.
LOCK_TIMEOUT_MS = 200
# For transactions that touch none of the application's tables.
OWN_LOCK_TIMEOUT_MS = 10_000
_COMMAND_IDLE_SECONDS = 15

# The formats make keys and hashes independent of the server's settings. With row security off, a policy raises an
# error where it would hide rows, and a hidden row looks deleted. Queue tables swing between empty and full faster
# than statistics follow, and a sequential scan or a JIT compilation chosen on stale numbers is ruinous.
_PREAMBLE = """
SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = 'postgres';
SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = 'hex'; SET LOCAL standard_conforming_strings = on;
SET LOCAL row_security = off; SET LOCAL jit = off; SET LOCAL enable_seqscan = {seqscan};
SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = {statement};
SET LOCAL idle_in_transaction_session_timeout = {idle}
"""

_QUERY_PREAMBLE = "SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL statement_timeout = 60000"


class Transaction:
    """An open transaction. Keyword arguments are bound to a statement's `%(name)s` placeholders."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def run(self, statement: str, /, **values: object) -> int:
        """Run a statement, and return the number of rows that it touched."""
        return self.connection.execute(statement, values).rowcount

    def script(self, statements: str) -> None:
        """Run statements that bind no values, in one round trip."""
        self.connection.execute(statements)

    def tuples(self, statement: str, /, **values: object) -> list[Any]:
        return self.connection.execute(statement, values).fetchall()

    def column(self, statement: str, /, **values: object) -> list[Any]:
        return [row[0] for row in self.tuples(statement, **values)]

    def value(self, statement: str, /, **values: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        return next(iter(self.column(statement, **values)), None)

    def all(self, kind: type[T], statement: str, /, **values: object) -> list[T]:
        """Return every row, converted to `kind` by the names of the columns."""
        rows = self.connection.cursor(row_factory=dict_row).execute(statement, values).fetchall()
        return [msgspec.convert(row, kind) for row in rows]

    def first(self, kind: type[T], statement: str, /, **values: object) -> T | None:
        return next(iter(self.all(kind, statement, **values)), None)

    def one(self, kind: type[T], statement: str, /, **values: object) -> T:
        (row,) = self.all(kind, statement, **values)
        return row

    def estimate(self, query: str) -> int:
        """Return the planner's estimate of the number of rows that a query gives."""
        return int(self.value(f"EXPLAIN (FORMAT JSON) {query}")[0]["Plan"]["Plan Rows"])

    def now(self) -> datetime:
        """Return the database's time. Its clock is the only one that the whole fleet shares."""
        now: datetime = self.value("SELECT clock_timestamp()")
        return now

    def savepoint(self) -> AbstractContextManager[object]:
        return self.connection.transaction()

    @contextmanager
    def long_lock_timeout(self) -> Iterator[None]:
        """Wait longer for locks within the block. The transaction must hold no lock on the application's tables."""
        self.script(f"SET LOCAL lock_timeout = {OWN_LOCK_TIMEOUT_MS}")
        yield
        self.script(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}")

    def allow_pauses(self) -> None:
        """Let the transaction sit idle while it waits for a file or another server. It must not lock a lease."""
        self.script("SET LOCAL idle_in_transaction_session_timeout = 0")

    def reading_whole_tables(self, needed: bool = True) -> AbstractContextManager[None]:
        """Let the planner choose a sequential scan, for a statement that no index can serve."""
        return self._with_seqscan("on") if needed else nullcontext()

    def by_index(self) -> AbstractContextManager[None]:
        """Discourage sequential scans within the block, in a `bulk` transaction."""
        return self._with_seqscan("off")

    @contextmanager
    def _with_seqscan(self, value: str) -> Iterator[None]:
        before = self.value(
            "SELECT current_setting('enable_seqscan'), set_config('enable_seqscan', %(value)s, true)", value=value
        )
        yield
        self.script(f"SET LOCAL enable_seqscan = {before}")

    def first_refused(
        self, rows: Sequence[T], attempt: Callable[[Sequence[T]], object], error: psycopg.Error
    ) -> tuple[T, psycopg.Error]:
        """Bisect rows that failed together with `error`, and return one failing row with its error.

        Every attempt is rolled back.
        """
        while len(rows) > 1:
            first_half, rows = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            try:
                with self.connection.transaction(force_rollback=True):
                    attempt(first_half)
            except ROW_ERRORS as refusal:
                rows, error = first_half, refusal
        return rows[0], error

    def isolate_failures(
        self, rows: Sequence[T], attempt: Callable[[Sequence[T]], R]
    ) -> tuple[list[R], list[tuple[T, psycopg.Error]]]:
        """Attempt all rows at once. If PostgreSQL refuses a value, attempt each half, down to the failing rows.

        Returns the results of the attempts that succeeded, and each failing row with its error.
        """
        try:
            with self.savepoint():
                return [attempt(rows)], []
        except psycopg.Error as error:
            if not is_row_error(error):
                raise
            if len(rows) == 1:
                return [], [(rows[0], error)]
        middle = len(rows) // 2
        left, right = self.isolate_failures(rows[:middle], attempt), self.isolate_failures(rows[middle:], attempt)
        return left[0] + right[0], left[1] + right[1]


class Database:
    """Runs transactions on Rowmill's database, from any number of threads."""

    def __init__(
        self, settings: Settings, *, must_write: bool = False, connections: ConnectionSource | None = None
    ) -> None:
        """With `must_write`, a transaction on a read-only server raises ReadOnlyServer before its first statement.

        Long-running processes get their database from `pool.pooled_database`, which supplies `connections`.
        """
        self.settings = settings
        self.must_write = must_write
        self.connect = connect_function(settings)
        self._connections = connections or SpareConnection(self.connect)
        self._lock_watcher = LockWatcher(self.connect)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connections.close_idle()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Borrow a connection in autocommit mode, for statements that cannot run in a transaction."""
        with self._borrow("", in_transaction=False) as cursor:
            yield cursor.connection

    @contextmanager
    def _borrow(self, statements: str, *, in_transaction: bool) -> Iterator[psycopg.Cursor[TupleRow]]:
        """Borrow a connection and run its first statements, which must be safe to repeat.

        Those statements also test the connection, so that no round trip is spent on a ping.
        """
        with ExitStack() as held:
            cursor = self._start(held, statements, in_transaction)
            is_read_only = cursor.fetchone() == ("on",)
            if is_read_only:
                # A session can stay read-only after the server has changed, or its address has moved to another.
                # Closing it inside the transaction makes PgBouncer drop its own connection too.
                held.callback(cursor.connection.close)
                held.enter_context(suppress(psycopg.Rollback))
            if is_read_only and self.must_write:
                raise ReadOnlyServer(READ_ONLY_MESSAGE)
            try:
                yield cursor
            except psycopg.errors.ReadOnlySqlTransaction:
                if is_read_only:
                    raise ReadOnlyServer(READ_ONLY_MESSAGE) from None
                raise

    def _start(
        self, held: ExitStack, statements: str, in_transaction: bool, *, may_repeat: bool = True
    ) -> psycopg.Cursor[TupleRow]:
        """Run the statements on a connection that `held` will give back. Repeat them if that was closed while idle."""
        try:
            with ExitStack() as attempt:
                connection, was_idle = attempt.enter_context(self._connections.borrow())
                pid_query = ""
                if in_transaction:
                    attempt.enter_context(connection.transaction())
                    pid_query = self._lock_watcher.pid_query(connection)
                cursor = connection.execute(f"SHOW transaction_read_only; {pid_query} {statements}")
                held.enter_context(attempt.pop_all())
                return cursor
        except psycopg.Error:
            if not (may_repeat and was_idle and connection.closed):
                raise
        return self._start(held, statements, in_transaction, may_repeat=False)

    @contextmanager
    def transaction(self, *, bulk: bool = False, lock_ms: int = LOCK_TIMEOUT_MS) -> Iterator[Transaction]:
        """Open a READ COMMITTED transaction. With `bulk` it may read whole tables, and has no time limit.

        If another session's DDL, TRUNCATE or LOCK waits for the transaction, it is rolled back and raises GaveWay.
        OWN_LOCK_TIMEOUT_MS turns that off, and is for transactions that touch none of the application's tables.
        """
        preamble = self.preamble(bulk=bulk, lock_ms=lock_ms)
        is_watched = lock_ms != OWN_LOCK_TIMEOUT_MS
        with (
            self._borrow(preamble, in_transaction=True) as cursor,
            self._lock_watcher.watching(cursor) if is_watched else nullcontext(),
        ):
            yield Transaction(cursor.connection)

    def preamble(self, *, bulk: bool, lock_ms: int = LOCK_TIMEOUT_MS) -> str:
        """Return the SET LOCAL statements that begin every transaction."""
        # A frozen worker or beat must give up its locks before its lease ends, or it blocks its replacement. Other
        # processes hold no lease, and may be slow to import what a transaction needs.
        idle_seconds = max(0.6 * self.settings.lease_seconds, 0 if self.must_write else _COMMAND_IDLE_SECONDS)
        return _PREAMBLE.format(
            seqscan="on" if bulk else "off",
            lock=lock_ms,
            statement=0 if bulk else 60_000,
            idle=round(idle_seconds * 1000),
        )

    def query_one(self, kind: type[T], query: str) -> T:
        """Return a query's only row, in one round trip. The query binds no values and reads only Rowmill's tables."""
        with self._borrow(f"{_QUERY_PREAMBLE}; {query}", in_transaction=False) as cursor:
            (row,) = cursor.set_result(-1).fetchall()
            return msgspec.convert(dict_row(cursor)(row), kind)

    def retry_on_lock(self, work: Callable[[Transaction], T], *, bulk: bool = False, seconds: float = 10) -> T:
        """Run `work` in a transaction, and again while it fails to get a lock. Raises Busy after `seconds`."""

        def attempt() -> T:
            with self.transaction(bulk=bulk) as tx:
                return work(tx)

        return retry_on_lock(attempt, seconds, seconds)
