"""A MariaDB or MySQL database. Its values stay in the text that it sends, which PostgreSQL reads as they are."""

import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import pymysql
from psycopg.copy import Copy, FileWriter
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

from registry.connectors.connector import COLUMNS, CONNECT_SECONDS, Connector
from registry.db.statements import comma_separated
from registry.languages.sql.lexing import backticked
from registry.settings import mysql_urls

# Signed, and unsigned.
_INTEGERS = {
    FIELD_TYPE.TINY: ("smallint", "smallint"),
    FIELD_TYPE.YEAR: ("smallint", "smallint"),
    FIELD_TYPE.SHORT: ("smallint", "integer"),
    FIELD_TYPE.INT24: ("integer", "integer"),
    FIELD_TYPE.LONG: ("integer", "bigint"),
    FIELD_TYPE.LONGLONG: ("bigint", "numeric"),
}
_OTHERS = {
    FIELD_TYPE.FLOAT: "real",
    FIELD_TYPE.DOUBLE: "double precision",
    FIELD_TYPE.DECIMAL: "numeric",
    FIELD_TYPE.NEWDECIMAL: "numeric",
    FIELD_TYPE.BIT: "numeric",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.DATETIME: "timestamp",
    FIELD_TYPE.TIMESTAMP: "timestamptz",
    # It may be negative, or longer than a day.
    FIELD_TYPE.TIME: "interval",
    FIELD_TYPE.JSON: "jsonb",
    FIELD_TYPE.NULL: "text",
}
_BINARY_CHARSET = 63
_LOST = (2002, 2003, 2006, 2013, 1040, 1053)
_BATCH = 1000
_ACCESS_DENIED = 1227
# A replica, which is read-only, does not show the primary's transactions.
_TRANSACTIONS = """
SELECT trx_mysql_thread_id, trx_started FROM information_schema.innodb_trx WHERE NOT @@global.read_only
"""
# InnoDB renews that table only when nobody has read it for a tenth of a second.
_RENEWAL_SECONDS = 0.11


def _unless_zero(text: str) -> str | None:
    return None if text.startswith("0000") or "00" in (text[5:7], text[8:10]) else text


# PyMySQL takes decoders by type code, and encoders by class.
_CONVERTERS: dict[Any, Callable[..., Any]] = {
    **encoders,
    **dict.fromkeys((FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), _unless_zero),
    FIELD_TYPE.BIT: lambda bits: int.from_bytes(bits) if isinstance(bits, bytes) else bits,
}


class MySql(Connector):
    SEES_ALL_ADVICE = "on a primary, GRANT PROCESS ON *.* to its login shows them"

    def _connected(self) -> "pymysql.Connection[SSCursor]":
        url = urlsplit(self.settings.url)
        options = self._options()
        return pymysql.connect(
            host=url.hostname,
            port=url.port or 3306,
            user=unquote(url.username or ""),
            password=(self.settings.password or unquote(url.password or "")).encode(),
            database=unquote(url.path.lstrip("/")) or None,
            conv=_CONVERTERS,
            cursorclass=SSCursor,
            **options,
        )

    def _options(self) -> dict[str, Any]:
        try:
            given = mysql_urls.driver_options(self.settings.url)
        except ValueError as error:
            raise self.failure(str(error), is_passing=False) from None
        defaults = {"connect_timeout": CONNECT_SECONDS, "read_timeout": self.limiter.seconds_left + CONNECT_SECONDS}
        return defaults | given

    def connect(self, to_write: bool) -> None:
        with self._working():
            self._connection = self._connected()
        self._thread = self._connection.thread_id()  # type: ignore[no-untyped-call]
        self.execute("SET time_zone = '+00:00'")
        self.execute("START TRANSACTION" if to_write else "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self.limiter.interruptible(self._kill):
            try:
                yield
            except pymysql.MySQLError as error:
                # PyMySQL reports a certificate that fails its check as a server that cannot be reached.
                is_refused = isinstance(getattr(error, "original_exception", None), ssl.SSLCertVerificationError)
                is_passing = error.args[0] in _LOST and not is_refused
                raise self.failure(str(error.args[-1]), is_passing=is_passing) from None

    def _kill(self) -> None:
        with closing(self._connected()) as other:
            other.cursor().execute(f"KILL QUERY {self._thread}")

    def close(self) -> None:
        with suppress(pymysql.MySQLError):
            self._connection.close()

    def quoted(self, name: str) -> str:
        return backticked(name)

    def extract(self, query: str, file: IO[bytes]) -> dict[str, str]:
        with self._working(), self.db.connection() as local, closing(self._connection.cursor()) as cursor:
            cursor.execute(query)
            # The public description has neither a column's flags nor its character set.
            fields = vars(cursor)["_result"].fields
            columns = self.named([field.name for field in fields], [_type(field) for field in fields])
            try:
                with Copy(local.cursor(), writer=FileWriter(file)) as copy:
                    while rows := cursor.fetchmany(_BATCH):
                        before = file.tell()
                        for row in rows:
                            copy.write_row(row)
                        self.limiter.spend(len(rows), file.tell() - before)
            except Exception:
                # Closing the cursor would otherwise read every row that is left.
                self._kill()
                raise
        return columns

    def execute(self, statement: str, rows: Sequence[Sequence[Any]] = ((),)) -> int:
        with self._working(), closing(self._connection.cursor()) as cursor:
            return cursor.executemany(statement, [tuple(row) for row in rows]) or 0

    def columns(self) -> Sequence[Sequence[str]]:
        with self._working(), closing(self._connection.cursor()) as cursor:
            cursor.execute(COLUMNS.format(schema="database()"))
            return list(cursor)

    def open_transactions(self) -> list[str] | None:
        time.sleep(_RENEWAL_SECONDS)
        with self._working(), closing(self._connection.cursor()) as cursor:
            try:
                cursor.execute(_TRANSACTIONS)
            except pymysql.MySQLError as error:
                if error.args[0] != _ACCESS_DENIED:
                    raise
                return None
            found = [(int(thread), started) for thread, started in cursor]
        # A list that lacks this connection's own transaction is older than its snapshot.
        if self._thread not in dict(found):
            return None
        return [f"{thread} {started}" for thread, started in found if thread != self._thread]

    def have_ended(self, transactions: list[str]) -> bool | None:
        now = self.open_transactions() if transactions else []
        return None if now is None else set(now).isdisjoint(transactions)

    def commit(self) -> None:
        with self._working():
            self._connection.commit()

    def on_conflict(self, key: Sequence[str], others: Sequence[str]) -> str:
        return f"ON DUPLICATE KEY UPDATE {comma_separated(f'{name} = VALUES({name})' for name in others or key)}"


def _type(field: Any) -> str:
    if field.type_code in _INTEGERS:
        return _INTEGERS[field.type_code][bool(field.flags & FLAG.UNSIGNED)]
    return _OTHERS.get(field.type_code, "bytea" if field.charsetnr == _BINARY_CHARSET else "text")
