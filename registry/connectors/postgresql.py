"""The connector for another PostgreSQL database. Its rows arrive by COPY, and are never parsed in Python."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from registry.connectors import engines
from registry.connectors.connector import COLUMNS, CONNECT_SECONDS, RECEIPTS, Connector
from registry.db import open_transactions, publications
from registry.db.database import Transaction
from registry.db.errors import GaveWay, is_disconnect, server_message
from registry.db.lock_watcher import LockWatcher
from registry.db.statements import comma_separated, quoted
from registry.languages.sql import lexing

# A type that only that database has, such as an enum, arrives as text.
_TYPE = """
SELECT CASE WHEN oid < 10000 THEN format_type(oid, %s) WHEN typcategory = 'A' THEN 'text[]' ELSE 'text' END
FROM pg_type WHERE oid = %s
"""
_FORMATS = (
    "SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 1;"
    " SET LOCAL standard_conforming_strings = on; SET LOCAL client_encoding = 'utf8'"
)
# A standby does not show the primary's sessions. Other roles' sessions show their locks, but not their state.
_HAVE_ENDED = """
SELECT {have_ended}, pg_is_in_recovery() OR EXISTS (
    SELECT FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE locktype = 'virtualxid' AND datname = current_database() AND usesysid IS NOT NULL AND xact_start IS NULL
) FROM CAST(%s AS timestamptz) AS candidate_at, CAST(%s AS xid8) AS candidate_xid
"""
_ROWS_PER_COUNT = 10_000


class PostgresConnector(Connector):
    SYNTAX = lexing.POSTGRESQL
    VISIBILITY_ADVICE = "on a primary, GRANT pg_read_all_stats to its login shows them"

    def _open(self) -> psycopg.Connection[TupleRow]:
        defaults = {"connect_timeout": CONNECT_SECONDS, "application_name": "rowmill"}
        password = {"password": self.settings.password} if self.settings.password_env else {}
        try:
            # libpq parses the URL, because SQLAlchemy's parser lacks some of its forms, such as a list of hosts.
            arguments: dict[str, Any] = {**defaults, **conninfo_to_dict(self.settings.url), **password}
            url_parts = {"username": arguments.pop("user", None), "database": arguments.pop("dbname", None)}
            # Without an encoding, a SQL_ASCII database would answer SQLAlchemy's first queries with bytes.
            arguments |= {"prepare_threshold": None, "client_encoding": "utf8"}
            connection: psycopg.Connection[TupleRow] = engines.connect(
                "postgresql+psycopg", url_parts, arguments, use_native_hstore=False
            )
        except psycopg.ProgrammingError:
            raise self.failure("its url should look like postgresql://user@host/name", is_transient=False) from None
        except psycopg.Error as error:
            raise self.failure(server_message(error), is_transient=True) from None
        return connection

    def connect(self, to_write: bool) -> None:
        self._connection = self._open()
        # Closing this raises GaveWay if the transaction was interrupted for that database's DDL.
        self._watching = ExitStack()
        if not to_write:
            self._connection.read_only, self._connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        watcher = LockWatcher(self._open)
        with self._running_statement():
            cursor = self._connection.execute(
                f"{watcher.pid_query(self._connection)} {_FORMATS};"
                f" SET LOCAL statement_timeout = {round(self.limiter.seconds_left * 1000) + 1}"
            )
        self._watching.enter_context(watcher.watching(cursor))

    @contextmanager
    def _running_statement(self) -> Iterator[None]:
        """Let the limiter interrupt the block, and turn the driver's errors into RowmillError."""
        with self.limiter.interruptible(self._connection.cancel_safe):
            try:
                yield
            except psycopg.Error as error:
                self._watching.close()
                raise self.failure(server_message(error), is_transient=is_disconnect(error)) from None

    def close(self) -> None:
        with suppress(GaveWay):
            self._watching.close()
        self._connection.close()

    @classmethod
    def quoted(cls, name: str) -> str:
        return quoted(name)

    def extract(self, query: str, file: IO[bytes]) -> dict[str, str]:
        with self._running_statement(), self._connection.cursor() as cursor:
            # Asking for a binary result forces the extended protocol, which refuses a second statement.
            shape = self._connection.execute(f"SELECT * FROM ({query}) AS q LIMIT 0", binary=True)
            assert shape.pgresult and shape.description is not None
            types = [
                cursor.execute(_TYPE, (shape.pgresult.fmod(n), column.type_code)).fetchall()[0][0]
                for n, column in enumerate(shape.description)
            ]
            columns = self.column_types([column.name for column in shape.description], types)
            rows, counted = 0, file.tell()
            with cursor.copy(f"COPY ({query}) TO STDOUT") as copy:
                for rows, row in enumerate(copy, 1):
                    file.write(row)
                    if rows % _ROWS_PER_COUNT == 0:
                        self.limiter.spend(_ROWS_PER_COUNT, file.tell() - counted)
                        counted = file.tell()
            self.limiter.spend(rows % _ROWS_PER_COUNT, file.tell() - counted)
        return columns

    def execute(self, statement: str, rows: Sequence[Sequence[Any]] = ((),)) -> int:
        with self._running_statement(), self._connection.cursor() as cursor:
            cursor.executemany(statement, rows)
            return cursor.rowcount

    def copy_in(self, table: str, blocks: Iterable[bytes | bytearray | memoryview]) -> None:
        """Add rows in COPY's text format. `table` is already quoted, and may be followed by a list of columns."""
        with (
            self._running_statement(),
            self._connection.cursor() as cursor,
            cursor.copy(f"COPY {table} FROM STDIN") as copy,
        ):
            for block in blocks:
                copy.write(block)

    @contextmanager
    def protecting_subscribers(self, table: str) -> Iterator[None]:
        """Raise RowmillError if the block adds this table, or a column of it, to a publication of that database."""
        with (
            self._running_statement(),
            publications.refusing_additions(Transaction(self._connection), self.db.settings, table),
        ):
            yield

    def is_first_delivery(self, receipt: str) -> bool:
        with self.protecting_subscribers(RECEIPTS):
            return super().is_first_delivery(receipt)

    def query(self, statement: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        with self._running_statement():
            return self._connection.execute(statement, values).fetchall()

    def columns(self) -> Sequence[Sequence[str]]:
        return self.query(COLUMNS.format(schema="ANY(current_schemas(false))"))

    def open_transactions(self) -> list[str] | None:
        with self._running_statement():
            return [
                str(value) for value in self._connection.execute(f"SELECT {open_transactions.moment()}").fetchall()[0]
            ]

    def have_ended(self, transactions: list[str]) -> bool | None:
        statement = _HAVE_ENDED.format(have_ended=open_transactions.have_ended())
        with self._running_statement():
            ((have_ended, has_hidden_sessions),) = self._connection.execute(statement, transactions).fetchall()
        return None if have_ended and has_hidden_sessions else bool(have_ended)

    def commit(self) -> None:
        self._watching.close()
        with self._running_statement():
            self._connection.commit()

    @classmethod
    def on_conflict(cls, key: Sequence[str], others: Sequence[str]) -> str:
        action = (
            f"UPDATE SET {comma_separated(f'{name} = excluded.{name}' for name in others)}" if others else "NOTHING"
        )
        return f"ON CONFLICT ({comma_separated(key)}) DO {action}"


CONNECTOR = PostgresConnector
