"""Another PostgreSQL database. Its rows come by COPY, and are never parsed here."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from registry.capture import positions
from registry.connectors.connector import COLUMNS, CONNECT_SECONDS, RECEIPTS, Connector
from registry.db import publications
from registry.db.database import Transaction
from registry.db.errors import GaveWay, is_disconnect, server_message
from registry.db.lock_watcher import LockWatcher
from registry.db.statements import comma_separated, quoted

# A type that only that database has, such as an enum, arrives as text.
_TYPE = """
SELECT CASE WHEN oid < 10000 THEN format_type(oid, %s) WHEN typcategory = 'A' THEN 'text[]' ELSE 'text' END
FROM pg_type WHERE oid = %s
"""
_FORMATS = (
    "SET LOCAL DateStyle = 'ISO, MDY'; SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 1;"
    " SET LOCAL standard_conforming_strings = on; SET LOCAL client_encoding = 'utf8'"
)
# A standby does not show the primary's sessions. Those of other roles show without their state, but with their locks.
_HAVE_ENDED = """
SELECT {have_ended}, pg_is_in_recovery() OR EXISTS (
    SELECT FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE locktype = 'virtualxid' AND datname = current_database() AND usesysid IS NOT NULL AND xact_start IS NULL
) FROM CAST(%s AS timestamptz) AS candidate_at, CAST(%s AS xid8) AS candidate_xid
"""
_COUNTED_TOGETHER = 10_000


class Postgres(Connector):
    SEES_ALL_ADVICE = "on a primary, GRANT pg_read_all_stats to its login shows them"

    def _open(self) -> psycopg.Connection[TupleRow]:
        defaults = {"connect_timeout": CONNECT_SECONDS, "application_name": "rowmill"}
        password = {"password": self.settings.password} if self.settings.password_env else {}
        try:
            options: dict[str, Any] = {**defaults, **conninfo_to_dict(self.settings.url), **password}
            return psycopg.connect(prepare_threshold=None, **options)
        except psycopg.ProgrammingError:
            raise self.failure("its url should look like postgresql://user@host/name", is_passing=False) from None
        except psycopg.Error as error:
            raise self.failure(server_message(error), is_passing=True) from None

    def connect(self, to_write: bool) -> None:
        self._connection = self._open()
        # Closing this raises GaveWay if the transaction was interrupted for that database's DDL.
        self._watching = ExitStack()
        if not to_write:
            self._connection.read_only, self._connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        watcher = LockWatcher(self._open)
        with self._working():
            cursor = self._connection.execute(
                f"{watcher.pid_query(self._connection)} {_FORMATS};"
                f" SET LOCAL statement_timeout = {round(self.limiter.seconds_left * 1000) + 1}"
            )
        self._watching.enter_context(watcher.watching(cursor))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self.limiter.interruptible(self._connection.cancel_safe):
            try:
                yield
            except psycopg.Error as error:
                self._watching.close()
                raise self.failure(server_message(error), is_passing=is_disconnect(error)) from None

    def close(self) -> None:
        with suppress(GaveWay):
            self._watching.close()
        self._connection.close()

    def quoted(self, name: str) -> str:
        return quoted(name)

    def extract(self, query: str, file: IO[bytes]) -> dict[str, str]:
        with self._working(), self._connection.cursor() as cursor:
            # A binary result needs the protocol that takes one statement only.
            shape = self._connection.execute(f"SELECT * FROM ({query}) AS q LIMIT 0", binary=True)
            assert shape.pgresult and shape.description is not None
            types = [
                cursor.execute(_TYPE, (shape.pgresult.fmod(n), column.type_code)).fetchall()[0][0]
                for n, column in enumerate(shape.description)
            ]
            columns = self.named([column.name for column in shape.description], types)
            rows, counted = 0, file.tell()
            with cursor.copy(f"COPY ({query}) TO STDOUT") as copy:
                for rows, row in enumerate(copy, 1):
                    file.write(row)
                    if rows % _COUNTED_TOGETHER == 0:
                        self.limiter.spend(_COUNTED_TOGETHER, file.tell() - counted)
                        counted = file.tell()
            self.limiter.spend(rows % _COUNTED_TOGETHER, file.tell() - counted)
        return columns

    def execute(self, statement: str, rows: Sequence[Sequence[Any]] = ((),)) -> int:
        with self._working(), self._connection.cursor() as cursor:
            cursor.executemany(statement, rows)
            return cursor.rowcount

    def is_first_delivery(self, receipt: str) -> bool:
        with (
            self._working(),
            publications.refusing_additions(Transaction(self._connection), self.db.settings, RECEIPTS),
        ):
            return super().is_first_delivery(receipt)

    def columns(self) -> Sequence[Sequence[str]]:
        with self._working():
            return self._connection.execute(COLUMNS.format(schema="ANY(current_schemas(false))")).fetchall()

    def open_transactions(self) -> list[str] | None:
        with self._working():
            return [str(value) for value in self._connection.execute(f"SELECT {positions.moment()}").fetchall()[0]]

    def have_ended(self, transactions: list[str]) -> bool | None:
        statement = _HAVE_ENDED.format(have_ended=positions.transactions_have_ended())
        with self._working():
            ((have_ended, are_some_hidden),) = self._connection.execute(statement, transactions).fetchall()
        return None if have_ended and are_some_hidden else bool(have_ended)

    def commit(self) -> None:
        self._watching.close()
        with self._working():
            self._connection.commit()

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        action = (
            f"UPDATE SET {comma_separated(f'{name} = excluded.{name}' for name in others)}" if others else "NOTHING"
        )
        return f"ON CONFLICT ({comma_separated(key)}) DO {action}"
