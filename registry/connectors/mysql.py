"""The connector for MariaDB and MySQL. Values stay in the text that the server sends, which PostgreSQL can read."""

import re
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

from registry.connectors import engines
from registry.connectors.connector import COLUMNS, CONNECT_SECONDS, Connector
from registry.db.statements import comma_separated
from registry.languages.sql.lexing import Syntax, escaped_string
from registry.settings import mysql_urls

_TOKENS = re.compile(
    rf"""(?P<comment>(?:--(?=\s)|\#)[^\n]*|/\*.*?\*/)|(?P<escaped>{escaped_string("'")}|{escaped_string('"')})"""
    r"""|(?P<name>`[^`]*+`)|(?P<open>['"`]|/\*)""",
    re.DOTALL,
)
# The PostgreSQL types for the signed and the unsigned form of each integer type.
_INTEGER_TYPES = {
    FIELD_TYPE.TINY: ("smallint", "smallint"),
    FIELD_TYPE.YEAR: ("smallint", "smallint"),
    FIELD_TYPE.SHORT: ("smallint", "integer"),
    FIELD_TYPE.INT24: ("integer", "integer"),
    FIELD_TYPE.LONG: ("integer", "bigint"),
    FIELD_TYPE.LONGLONG: ("bigint", "numeric"),
}
_OTHER_TYPES = {
    FIELD_TYPE.FLOAT: "real",
    FIELD_TYPE.DOUBLE: "double precision",
    FIELD_TYPE.DECIMAL: "numeric",
    FIELD_TYPE.NEWDECIMAL: "numeric",
    FIELD_TYPE.BIT: "numeric",
    FIELD_TYPE.DATE: "date",
    FIELD_TYPE.DATETIME: "timestamp",
    FIELD_TYPE.TIMESTAMP: "timestamptz",
    # A TIME may be negative, or longer than a day.
    FIELD_TYPE.TIME: "interval",
    FIELD_TYPE.JSON: "jsonb",
    FIELD_TYPE.NULL: "text",
}
_BINARY_CHARSET = 63
# The error codes of a server that cannot be reached, has gone away, is full or is shutting down.
_TRANSIENT_CODES = (2002, 2003, 2006, 2013, 1040, 1053)
_BATCH_ROWS = 1000
_ACCESS_DENIED = 1227
# A replica, which is read-only, does not show the primary's transactions.
_TRANSACTIONS = """
SELECT trx_mysql_thread_id, trx_started FROM information_schema.innodb_trx WHERE NOT @@global.read_only
"""
# InnoDB refreshes that table only when nobody has read it for a tenth of a second.
_REFRESH_SECONDS = 0.11


def _null_if_zero_date(text: str) -> str | None:
    return None if text.startswith("0000") or "00" in (text[5:7], text[8:10]) else text


# PyMySQL takes decoders by type code, and encoders by class.
_CONVERTERS: dict[Any, Callable[..., Any]] = {
    **encoders,
    **dict.fromkeys((FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), _null_if_zero_date),
    FIELD_TYPE.BIT: lambda bits: int.from_bytes(bits) if isinstance(bits, bytes) else bits,
}


class MySql(Connector):
    SYNTAX = Syntax(_TOKENS, nests_comments=False, escape_prefix="")
    VISIBILITY_ADVICE = "on a primary, GRANT PROCESS ON *.* to its login shows them"

    def _open(self) -> "pymysql.Connection[SSCursor]":
        # SQLAlchemy's own parser would end the password at its first @, and accept options that the driver ignores.
        url = urlsplit(self.settings.url)
        url_parts = {
            "host": url.hostname,
            "port": url.port or 3306,
            "username": unquote(url.username or ""),
            "database": unquote(url.path.lstrip("/")) or None,
        }
        arguments = self._options() | {
            # PyMySQL would encode a text as Latin-1.
            "password": (self.settings.password or unquote(url.password or "")).encode(),
            "conv": _CONVERTERS,
            "cursorclass": SSCursor,
            # SQLAlchemy would ask for matched rows instead of changed rows, and every receipt would then look new.
            "client_flag": 0,
        }
        connection: pymysql.Connection[SSCursor] = engines.connect("mysql+pymysql", url_parts, arguments)
        return connection

    def _options(self) -> dict[str, Any]:
        try:
            given = mysql_urls.driver_options(self.settings.url)
        except ValueError as error:
            raise self.failure(str(error), is_transient=False) from None
        defaults = {"connect_timeout": CONNECT_SECONDS, "read_timeout": self.limiter.seconds_left + CONNECT_SECONDS}
        return defaults | given

    def connect(self, to_write: bool) -> None:
        with self._running_statement():
            self._connection = self._open()
        self._thread = self._connection.thread_id()  # type: ignore[no-untyped-call]
        self.execute("SET time_zone = '+00:00'")
        self.execute("START TRANSACTION" if to_write else "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")

    @contextmanager
    def _running_statement(self) -> Iterator[None]:
        """Let the limiter interrupt the block, and turn the driver's errors into RowmillError."""
        with self.limiter.interruptible(self._kill):
            try:
                yield
            except pymysql.MySQLError as error:
                # PyMySQL reports a certificate that fails its check as a server that cannot be reached.
                is_refused = isinstance(getattr(error, "original_exception", None), ssl.SSLCertVerificationError)
                is_transient = error.args[0] in _TRANSIENT_CODES and not is_refused
                raise self.failure(str(error.args[-1]), is_transient=is_transient) from None

    def _kill(self) -> None:
        """Stop the current statement, which takes a second connection."""
        with closing(self._open()) as other:
            other.cursor().execute(f"KILL QUERY {self._thread}")

    def close(self) -> None:
        with suppress(pymysql.MySQLError):
            self._connection.close()

    @classmethod
    def quoted(cls, name: str) -> str:
        return f"`{name.replace('`', '``')}`"

    @classmethod
    def as_remote_text(cls, expression: str, type_: str) -> str:
        # MySQL reads a time in its session's zone, which is UTC, and accepts no offset.
        return f"{expression}::timestamp::text" if type_.endswith("with time zone") else f"{expression}::text"

    def extract(self, query: str, file: IO[bytes]) -> dict[str, str]:
        with self._running_statement(), self.db.connection() as local, closing(self._connection.cursor()) as cursor:
            cursor.execute(query)
            # The public description has neither a column's flags nor its character set.
            fields = vars(cursor)["_result"].fields
            columns = self.column_types([field.name for field in fields], [_postgresql_type(field) for field in fields])
            try:
                with Copy(local.cursor(), writer=FileWriter(file)) as copy:
                    while rows := cursor.fetchmany(_BATCH_ROWS):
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
        with self._running_statement(), closing(self._connection.cursor()) as cursor:
            return cursor.executemany(statement, [tuple(row) for row in rows]) or 0

    def query(self, statement: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        with self._running_statement(), closing(self._connection.cursor()) as cursor:
            cursor.execute(statement, tuple(values))
            return list(cursor)

    def columns(self) -> Sequence[Sequence[str]]:
        return self.query(COLUMNS.format(schema="database()"))

    def open_transactions(self) -> list[str] | None:
        time.sleep(_REFRESH_SECONDS)
        with self._running_statement(), closing(self._connection.cursor()) as cursor:
            try:
                cursor.execute(_TRANSACTIONS)
            except pymysql.MySQLError as error:
                if error.args[0] != _ACCESS_DENIED:
                    raise
                return None
            transactions_now = [(int(thread), started) for thread, started in cursor]
        # A list that lacks this connection's own transaction is older than the snapshot, and so cannot be trusted.
        if self._thread not in dict(transactions_now):
            return None
        return [f"{thread} {started}" for thread, started in transactions_now if thread != self._thread]

    def have_ended(self, transactions: list[str]) -> bool | None:
        now = self.open_transactions() if transactions else []
        return None if now is None else set(now).isdisjoint(transactions)

    def commit(self) -> None:
        with self._running_statement():
            self._connection.commit()

    @classmethod
    def on_conflict(cls, key: Sequence[str], others: Sequence[str]) -> str:
        return f"ON DUPLICATE KEY UPDATE {comma_separated(f'{name} = VALUES({name})' for name in others or key)}"


def _postgresql_type(field: Any) -> str:
    if field.type_code in _INTEGER_TYPES:
        signed, unsigned = _INTEGER_TYPES[field.type_code]
        return unsigned if field.flags & FLAG.UNSIGNED else signed
    return _OTHER_TYPES.get(field.type_code, "bytea" if field.charsetnr == _BINARY_CHARSET else "text")


CONNECTOR = MySql
