"""One transaction in which users' SELECTs and rows from outside become temporary tables."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import IO, Any

import psycopg

from registry.database import Database, Transaction, explain, is_disconnect
from registry.declarations.names import TableName
from registry.errors import Invalid
from registry.sql import listed, quoted
from registry.workflows.allowance import Allowance
from registry.workflows.sandbox import Sandbox, Suffix
from registry.workflows.selects import Select

_COLUMNS = """
SELECT json_object_agg(attname, format_type(atttypid, atttypmod) ORDER BY attnum), pg_table_size(%(table)s::regclass)
FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped
"""
_BLOCK_BYTES = 1 << 20
# Trying again may help with these, and the statement is not to blame.
CLASHES = (psycopg.errors.LockNotAvailable, psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected)


@dataclass(frozen=True)
class Staged:
    table: str
    # From each name to its type.
    columns: dict[str, str]
    rows: int


@dataclass(frozen=True)
class Spool:
    """Rows from outside, in a file and in a format of COPY's, so that no snapshot is held while they travel."""

    columns: dict[str, str]
    file: IO[bytes]
    format: str = "text"
    day_order: str = "mdy"


class Workspace:
    def __init__(self, db: Database, tx: Transaction, allowance: Allowance, suffix: Suffix = "sql") -> None:
        self.tx, self.allowance, self._suffix = tx, allowance, suffix
        self._preamble = db.preamble(bulk=True)
        self._numbers = count(1)

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox(self.tx, self._suffix)

    def _new_name(self) -> str:
        return f"pg_temp._rowmill_{next(self._numbers)}"

    def settle_in(self) -> None:
        """Users' SQL may have changed any setting, and may have taken locks that outlast a transaction."""
        self.tx.script(
            f"RESET ALL; {self._preamble}; SET LOCAL client_connection_check_interval = 1000;"
            f" SET LOCAL statement_timeout = {round(self.allowance.seconds_left * 1000) + 1};"
            " SELECT pg_advisory_unlock_all()"
        )

    def execute(self, select: Select, statement: str, lines_before: int = 0) -> int:
        """As the users' role. Raises Invalid, at the line that PostgreSQL points to."""
        self.allowance.check()
        try:
            rows: int = self.tx.value(f"SELECT {self.sandbox.function}(%(statement)s)", statement=statement)
        except psycopg.Error as error:
            if is_disconnect(error) or isinstance(error, CLASHES):
                raise
            query, position = error.diag.internal_query or "", int(error.diag.internal_position or 0)
            line = query.count("\n", 0, position) + 1 - lines_before if query.endswith(statement) else 1
            raise Invalid(
                [select.problem(explain(error), min(max(1, line), select.text.rstrip().count("\n") + 1))]
            ) from None
        self.settle_in()
        return rows

    def select(
        self, select: Select, relations: Mapping[TableName, str] | None = None, most: int | None = None
    ) -> Staged:
        """As a subquery, it can hold no WITH that changes a table."""
        name, most = self._new_name(), self.allowance.rows_left + 1 if most is None else most
        statement = (
            f"CREATE TEMP TABLE {name} AS SELECT * FROM (\n{select.reading(relations or {})}\n) AS q LIMIT {most}"
        )
        return self._staged(name, self.execute(select, statement, lines_before=1))

    def load(self, spool: Spool) -> Staged:
        name = self._new_name()
        self.tx.script(f"CREATE TEMP TABLE {name} ({definitions(spool.columns)})")
        self.tx.script(f"SET LOCAL DateStyle = 'ISO, {spool.day_order}'")
        spool.file.seek(0)
        with self.tx.connection.cursor() as cursor:
            with cursor.copy(f"COPY {name} FROM STDIN (FORMAT {spool.format})") as copy:
                for block in iter(partial(spool.file.read, _BLOCK_BYTES), b""):
                    copy.write(block)
            self.settle_in()
            return self._staged(name, cursor.rowcount, is_counted=True)

    def table_of(self, query: str) -> str:
        """The rows of a query of Rowmill's own."""
        name = self._new_name()
        self.tx.script(f"CREATE TEMP TABLE {name} AS {query}")
        return name

    def lend(self, table: str) -> str:
        """A view through which the users' role can read a table that it could not name."""
        name = self._new_name()
        self.tx.script(f"CREATE TEMP VIEW {name} AS TABLE {table}; GRANT SELECT ON {name} TO {self.sandbox.role}")
        return name

    def _staged(self, name: str, rows: int, *, is_counted: bool = False) -> Staged:
        ((columns, size),) = self.tx.tuples(_COLUMNS, table=name)
        if not is_counted:
            self.allowance.spend(rows, size)
        return Staged(name, columns or {}, rows)

    def described(self, table: str, rows: int) -> Staged:
        return self._staged(table, rows, is_counted=True)

    def texts(self, staged: Staged, most: int, characters: int = 2048) -> list[list[str | None]]:
        values = listed(f"left({quoted(column)}::text, {characters})" for column in staged.columns)
        return [list(row) for row in self.rows(f"SELECT {values} FROM {staged.table} LIMIT {most}")]

    def rows(self, query: str) -> list[Any]:
        """Of a query that binds no values."""
        return self.tx.connection.execute(query).fetchall()


def definitions(columns: Mapping[str, str]) -> str:
    return listed(f"{quoted(name)} {type_}" for name, type_ in columns.items())


@contextmanager
def opened(
    db: Database, allowance: Allowance, reads: Iterable[TableName] | None = None, suffix: Suffix = "sql"
) -> Iterator[Workspace]:
    """Users' SQL may run in it if `reads` is given. Raise psycopg.Rollback to keep nothing."""
    lockable = []
    if reads is not None:
        with db.transaction() as tx:
            lockable = [facts.table.sql for facts in Sandbox(tx, suffix).admit(tx, reads) if facts.kind in "rpv"]
    with db.transaction(bulk=True) as tx, allowance.interruptible(tx.connection.cancel_safe):
        # To an older snapshot, a table that is truncated meanwhile looks empty. So the locks come first.
        first = ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"]
        tx.script(";".join(first + [f"LOCK {listed(lockable)} IN ACCESS SHARE MODE"] * bool(lockable)))
        workspace = Workspace(db, tx, allowance, suffix)
        workspace.settle_in()
        yield workspace
        tx.script("DISCARD TEMP")
