"""Connections and transactions. Nothing relies on session state, so a pooler in transaction mode works."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from typing import Any, Self, TypeVar

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow, dict_row

from registry.db.lock_watcher import LockWatcher, retry_on_lock
from registry.errors import RowmillError, Unreachable
from registry.settings.model import Settings

T = TypeVar("T")
R = TypeVar("R")

# Below PostgreSQL's default deadlock_timeout of 1 s, so that in a deadlock it is Rowmill that gives way.
LOCK_TIMEOUT_MS = 200
# For transactions that touch none of the application's tables.
OWN_LOCK_TIMEOUT_MS = 10_000

_CONNECTION_DEFAULTS = {
    "connect_timeout": 5,
    "application_name": "rowmill",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}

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

_GLANCE_PREAMBLE = "SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL statement_timeout = 60000"

_IMPERSONAL = ("08", "25", "28", "3D", "3F", "40", "42", "53", "55", "57")

# Errors that the values of one row can cause.
ROW_ERRORS = (
    psycopg.DataError,
    psycopg.IntegrityError,
    psycopg.errors.RaiseException,
    psycopg.errors.AssertFailure,
    psycopg.errors.NoDataFound,
    psycopg.errors.TooManyRows,
    psycopg.errors.ProgramLimitExceeded,
)

READ_ONLY_MESSAGE = (
    "PostgreSQL is read-only; ROWMILL_DATABASE_URL must name the primary, with default_transaction_read_only off"
)


class ReadOnlyServer(psycopg.OperationalError):
    """The server is a standby, or has been set read-only. Like a lost connection, that is no statement's fault."""


class Transaction:
    def __init__(self, connection: psycopg.Connection[TupleRow]) -> None:
        self.connection = connection

    def run(self, statement: str, /, **values: object) -> int:
        """Run a statement and count the rows that it touched."""
        return self.connection.execute(statement, values).rowcount

    def script(self, statements: str) -> None:
        """Run statements that bind no values, in one round trip."""
        self.connection.execute(statements)

    def tuples(self, statement: str, /, **values: object) -> list[Any]:
        return self.connection.execute(statement, values).fetchall()

    def column(self, statement: str, /, **values: object) -> list[Any]:
        return [row[0] for row in self.tuples(statement, **values)]

    def value(self, statement: str, /, **values: object) -> Any:
        """The first column of the first row, or None."""
        return next(iter(self.column(statement, **values)), None)

    def all(self, kind: type[T], statement: str, /, **values: object) -> list[T]:
        rows = self.connection.cursor(row_factory=dict_row).execute(statement, values).fetchall()
        return [msgspec.convert(row, kind) for row in rows]

    def first(self, kind: type[T], statement: str, /, **values: object) -> T | None:
        return next(iter(self.all(kind, statement, **values)), None)

    def one(self, kind: type[T], statement: str, /, **values: object) -> T:
        (row,) = self.all(kind, statement, **values)
        return row

    def estimate(self, query: str) -> int:
        """The planner's guess at a query's rows."""
        return int(self.value(f"EXPLAIN (FORMAT JSON) {query}")[0]["Plan"]["Plan Rows"])

    def now(self) -> datetime:
        """The database's clock is the only one that the fleet shares."""
        now: datetime = self.value("SELECT clock_timestamp()")
        return now

    def savepoint(self) -> AbstractContextManager[object]:
        return self.connection.transaction()

    @contextmanager
    def long_lock_timeout(self) -> Iterator[None]:
        """Wait longer for locks, in a transaction that holds nothing of the application's yet."""
        self.script(f"SET LOCAL lock_timeout = {OWN_LOCK_TIMEOUT_MS}")
        yield
        self.script(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}")

    def allow_pauses(self) -> None:
        """For one that waits on a file or another server between its statements, and holds no lease's lock."""
        self.script("SET LOCAL idle_in_transaction_session_timeout = 0")

    def reading_whole_tables(self, needed: bool = True) -> AbstractContextManager[None]:
        """Let the planner choose a sequential scan, for a statement that no index can serve."""
        return self._with_seqscan("on") if needed else nullcontext()

    def by_index(self) -> AbstractContextManager[None]:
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
        """One row to blame, of rows that were refused together with this error. Nothing is kept of the attempts."""
        while len(rows) > 1:
            half, rows = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            try:
                with self.connection.transaction(force_rollback=True):
                    attempt(half)
            except ROW_ERRORS as refusal:
                rows, error = half, refusal
        return rows[0], error

    def isolate_failures(
        self, rows: Sequence[T], attempt: Callable[[Sequence[T]], R]
    ) -> tuple[list[R], list[tuple[T, psycopg.Error]]]:
        """Attempt all rows at once and, where PostgreSQL refuses a value, each half, down to the guilty rows."""
        try:
            with self.savepoint():
                return [attempt(rows)], []
        except psycopg.Error as error:
            # A trigger's RAISE may choose any code.
            if not isinstance(error, ROW_ERRORS) and error.diag.source_function != "exec_stmt_raise":
                raise
            if len(rows) == 1:
                return [], [(rows[0], error)]
        middle = len(rows) // 2
        left, right = self.isolate_failures(rows[:middle], attempt), self.isolate_failures(rows[middle:], attempt)
        return left[0] + right[0], left[1] + right[1]


class Database:
    """Lends each thread a connection, opening it on demand so that an unreachable server is reported at once."""

    def __init__(self, settings: Settings, *, must_write: bool = False) -> None:
        """With `must_write`, a transaction on a read-only server raises ReadOnlyServer before its first statement."""
        self.settings = settings
        self.must_write = must_write
        try:
            given = conninfo_to_dict(settings.url("database"))
        except psycopg.ProgrammingError:
            raise RowmillError("ROWMILL_DATABASE_URL should look like postgresql://user:password@host/name") from None
        if "," in str(given.get("host", "")):
            given.setdefault("target_session_attrs", "read-write")
        self._options: Mapping[str, Any] = {**_CONNECTION_DEFAULTS, **given, "client_encoding": "utf8"}
        self._idle: list[psycopg.Connection[TupleRow]] = []
        self._lock = threading.Lock()
        # The fewest connections that were idle at any moment since `close_unused` last ran.
        self._unused = 0
        self._lock_watcher = LockWatcher(self.connect)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def close_unused(self) -> None:
        """Close the connections that nobody has borrowed since the last call."""
        with self._lock:
            for _ in range(min(self._unused, len(self._idle))):
                self._idle.pop(0).close()
            self._unused = len(self._idle)

    def connect(self) -> psycopg.Connection[TupleRow]:
        try:
            connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        except psycopg.OperationalError as error:
            cause = " ".join(str(error).split("\n")[0].split())
            raise Unreachable(f"cannot reach PostgreSQL: {cause}; {self.settings.advice('database')}") from None
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        return connection

    @contextmanager
    def connection(self) -> Iterator[psycopg.Connection[TupleRow]]:
        """A connection outside any transaction."""
        with self._borrow("", in_transaction=False) as cursor:
            yield cursor.connection

    @contextmanager
    def _borrow(self, statements: str, *, in_transaction: bool) -> Iterator[psycopg.Cursor[TupleRow]]:
        """Borrow a connection and run its first statements, which must be safe to repeat.

        They also test the connection, so that no round trip is spent on a ping.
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

    def _start(self, held: ExitStack, statements: str, in_transaction: bool) -> psycopg.Cursor[TupleRow]:
        """Run the statements on an idle connection, or on a new one if the server has closed that meanwhile."""

        def start_on(connection: psycopg.Connection[TupleRow]) -> psycopg.Cursor[TupleRow]:
            with ExitStack() as attempt:
                attempt.callback(self._give_back, connection)
                pid_query = ""
                if in_transaction:
                    attempt.enter_context(connection.transaction())
                    pid_query = self._lock_watcher.pid_query(connection)
                cursor = connection.execute(f"SHOW transaction_read_only; {pid_query} {statements}")
                held.enter_context(attempt.pop_all())
            return cursor

        with self._lock:
            idle = self._idle.pop() if self._idle else None
            self._unused = min(self._unused, len(self._idle))
        if idle:
            try:
                return start_on(idle)
            except psycopg.Error:
                if not idle.closed:
                    raise
        return start_on(self.connect())

    def _give_back(self, connection: psycopg.Connection[TupleRow]) -> None:
        if connection.closed:
            self.close()  # What broke one connection has most likely broken the idle ones too.
        else:
            with self._lock:
                self._idle.append(connection)

    @contextmanager
    def transaction(self, *, bulk: bool = False, lock_ms: int = LOCK_TIMEOUT_MS) -> Iterator[Transaction]:
        """A READ COMMITTED transaction. A `bulk` one may read whole tables, and has no time limit.

        It is rolled back, and raises GaveWay, if another session's DDL, TRUNCATE or LOCK waits for it. That does not
        hold with OWN_LOCK_TIMEOUT_MS, which is for transactions that touch none of the application's tables.
        """
        preamble = self.preamble(bulk=bulk, lock_ms=lock_ms)
        is_watched = lock_ms != OWN_LOCK_TIMEOUT_MS
        with (
            self._borrow(preamble, in_transaction=True) as cursor,
            self._lock_watcher.watching(cursor) if is_watched else nullcontext(),
        ):
            yield Transaction(cursor.connection)

    def preamble(self, *, bulk: bool, lock_ms: int = LOCK_TIMEOUT_MS) -> str:
        return _PREAMBLE.format(
            seqscan="on" if bulk else "off",
            lock=lock_ms,
            statement=0 if bulk else 60_000,
            # A frozen process must give up its locks before its lease ends, or it blocks its replacement.
            idle=round(self.settings.lease_seconds * 600),
        )

    def query_one(self, kind: type[T], query: str) -> T:
        """The one row of a query that binds no values and reads only Rowmill's tables, in a single round trip."""
        with self._borrow(f"{_GLANCE_PREAMBLE}; {query}", in_transaction=False) as cursor:
            (row,) = cursor.set_result(-1).fetchall()
            return msgspec.convert(dict_row(cursor)(row), kind)

    def retry_on_lock(self, work: Callable[[Transaction], T], *, bulk: bool = False, seconds: float = 10) -> T:
        """Run a transaction again while it fails for want of a lock, since it waits only briefly for each."""

        def attempt() -> T:
            with self.transaction(bulk=bulk) as tx:
                return work(tx)

        return retry_on_lock(attempt, seconds, seconds)


def is_disconnect(error: psycopg.Error) -> bool:
    """The server has gone, is read-only, or has ended a frozen process's session. No statement is to blame."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.diag.severity_nonlocalized in ("FATAL", "PANIC")


def server_message(error: psycopg.Error) -> str:
    """PostgreSQL's own words. They may quote a row, so they belong in dead letters and replies, never in logs."""
    return error.diag.message_primary or str(error).split("\n")[0]


def loggable(error: BaseException) -> str:
    """What may be logged of an error."""
    if isinstance(error, RowmillError):
        return str(error)
    # Only classes that speak of connections, objects and resources, and nothing that a function of the user's raised.
    if isinstance(error, psycopg.Error) and not error.diag.context and (error.sqlstate or "08")[:2] in _IMPERSONAL:
        return (
            server_message(error)
            if error.sqlstate or isinstance(error, psycopg.OperationalError)
            else type(error).__name__
        )
    return type(error).__name__
