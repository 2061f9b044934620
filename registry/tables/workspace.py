"""A transaction in which users' SELECTs and rows from outside become temporary tables."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any

import psycopg

from registry.db.database import Database, Transaction
from registry.db.errors import (
    is_transient,
    server_message,
)
from registry.db.limiter import Limiter
from registry.db.names import TableName
from registry.db.spool import Spool
from registry.db.statements import comma_separated, quoted
from registry.errors import Invalid, Problem, SafeError, suggest
from registry.tables import stored_types
from registry.tables.sandbox import RoleSuffix, Sandbox

if TYPE_CHECKING:
    # The SQL parser is slow to load, and `rowmill load` does not need it.
    from registry.languages.sql.selects import Select

_COLUMNS = """
SELECT json_object_agg(attname, format_type(atttypid, atttypmod) ORDER BY attnum), pg_table_size(%(table)s::regclass)
FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped
"""
_PLAN_FUNCTION = """
CREATE FUNCTION {name}(view text) RETURNS SETOF text LANGUAGE plpgsql
AS $$ BEGIN RETURN QUERY EXECUTE 'EXPLAIN TABLE ' || view; END $$;
GRANT EXECUTE ON FUNCTION {name}(text) TO {role}
"""
_BLOCK_BYTES = 1 << 20


class StatementRefused(Invalid):
    """PostgreSQL has refused a user's statement."""

    def __init__(self, problem: Problem, error: psycopg.Error) -> None:
        super().__init__([problem])
        self.error = error


@dataclass(frozen=True)
class Staged:
    """A table of rows that are ready to be published or read by a later step."""

    table: str
    # Maps each column's name to its type.
    columns: dict[str, str]
    rows: int
    # Whether this is no temporary table, and is published by giving it its name.
    is_future_table: bool = False

    def require_columns(self, names: Sequence[str]) -> None:
        if missing := [name for name in names if name not in self.columns]:
            raise SafeError(f"its rows have no column {missing[0]!r}{suggest(missing[0], self.columns)}")


class Workspace:
    """Stages rows in one transaction, within the limits of a run."""

    def __init__(self, db: Database, tx: Transaction, limiter: Limiter, suffix: RoleSuffix = "sql") -> None:
        self.tx, self.limiter, self._suffix = tx, limiter, suffix
        self.settings = db.settings
        self._preamble = db.preamble(bulk=True)
        self._numbers = count(1)

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox(self.tx, self._suffix)

    def _new_name(self) -> str:
        return f"pg_temp._rowmill_{next(self._numbers)}"

    def reset_session(self) -> None:
        """Restore the settings and release the session's locks, since users' SQL may have changed both."""
        self.tx.script(
            f"RESET ALL; {self._preamble}; SET LOCAL client_connection_check_interval = 1000;"
            f" SET LOCAL statement_timeout = {round(self.limiter.seconds_left * 1000) + 1};"
            " SELECT pg_advisory_unlock_all()"
        )

    def read_in_stored_order(self) -> None:
        """Make every later scan of a table give its rows in the same order, so that a repeated step does the same."""
        self.tx.script("SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0")

    def keep_set(self, setting: str, value: str) -> None:
        """Give a setting this value for the rest of the transaction, and again whenever users' SQL has run."""
        self._preamble += f"; SET LOCAL {setting} = {value}"
        self.reset_session()

    def execute(self, select: "Select", statement: str) -> int:
        """Run a statement as the sandbox's role, in a savepoint. Raises StatementRefused."""
        self.limiter.check()
        with self._reporting(select), self.tx.savepoint():
            rows: int = self.tx.value(f"SELECT {self.sandbox.function}(%(statement)s)", statement=statement)
        self.reset_session()
        return rows

    @contextmanager
    def _reporting(self, select: "Select", statement: str = "") -> Iterator[None]:
        """Turn PostgreSQL's error into StatementRefused. In `statement`, the user's text starts on the second line."""
        try:
            yield
        except psycopg.Error as error:
            if is_transient(error):
                raise
            line = statement.count("\n", 0, int(error.diag.statement_position or 0))
            line = min(max(1, line), select.text.rstrip().count("\n") + 1)
            raise StatementRefused(
                select.problem(server_message(error) + self.sandbox.advice(error), line), error
            ) from None

    def select(
        self, select: "Select", relations: Mapping[TableName, str] | None = None, max_rows: int | None = None
    ) -> Staged:
        """Stage the rows of a user's SELECT, which may read the tables that the sandbox has admitted."""
        name, max_rows = self._new_name(), self.limiter.rows_left + 1 if max_rows is None else max_rows
        rows = self._execute_over(
            select, relations or {}, lambda view: f"CREATE TEMP TABLE {name} AS SELECT * FROM {view} LIMIT {max_rows}"
        )
        return self._staged(name, rows)

    def select_into(self, table: str, select: "Select", relations: Mapping[TableName, str]) -> Staged:
        """Stage the rows of a user's SELECT in an empty table that this transaction has created with their columns."""
        target, max_rows = self.view_of(f"TABLE {table}", ["INSERT"]), self.limiter.rows_left + 1
        rows = self._execute_over(
            select, relations, lambda view: f"INSERT INTO {target} SELECT * FROM {view} LIMIT {max_rows}"
        )
        self.tx.script(f"DROP VIEW {target}")
        return self._staged(table, rows)

    def is_parallel(self, select: "Select", relations: Mapping[TableName, str]) -> bool:
        """Whether a user's SELECT would use parallel workers. Planning can run functions, so the sandbox does it."""
        plan_of = self._new_name()
        self.tx.script(_PLAN_FUNCTION.format(name=plan_of, role=self.sandbox.role))
        lines = "SELECT FROM {}('{}') AS line WHERE line ~ '^ *Workers Planned'"
        return self._execute_over(select, relations, lambda view: lines.format(plan_of, view)) > 0

    def _execute_over(self, select: "Select", relations: Mapping[TableName, str], using: Callable[[str], str]) -> int:
        """Execute the statement that `using` makes from the name of a view of a user's SELECT."""
        view = self._view_of(select, relations)
        try:
            rows = self.execute(select, using(view))
        except StatementRefused as refused:
            if not isinstance(refused.error, psycopg.errors.InsufficientPrivilege):
                raise
            # A function in the SELECT reads with the role's own rights, and may read a table that the pipeline names.
            with self.sandbox.granting(self.tx, dict.fromkeys(self.sandbox.admitted.values(), ("SELECT",))):
                rows = self.execute(select, using(view))
        # The view would block changes to the columns of the tables that it reads.
        self.tx.script(f"DROP VIEW {view}")
        return rows

    def _view_of(self, select: "Select", relations: Mapping[TableName, str]) -> str:
        view = self._new_name()
        statement = f"CREATE TEMP VIEW {view} AS SELECT * FROM (\n{select.reading(relations)}\n) AS q"
        self.limiter.check()
        with self._reporting(select, statement):
            # Asking for a binary result forces the extended protocol, which refuses a second statement.
            self.tx.connection.execute(statement, binary=True)
        self.sandbox.open_view(self.tx, view)
        return view

    def load(self, spool: Spool) -> Staged:
        """Stage the rows of a spool."""
        name = self._new_name()
        self.tx.script(f"CREATE TEMP TABLE {name} ({definitions(spool.columns)})")
        self.tx.script(f"SET LOCAL DateStyle = 'ISO, {spool.day_order}'")
        spool.file.seek(0)
        with self.tx.connection.cursor() as cursor:
            with cursor.copy(f"COPY {name} FROM STDIN (FORMAT {spool.format})") as copy:
                for block in iter(partial(spool.file.read, _BLOCK_BYTES), b""):
                    copy.write(block)
            self.reset_session()
            return self._staged(name, cursor.rowcount, is_counted=True)

    def table_of(self, query: str) -> str:
        """Store the result of a query that Rowmill wrote in a temporary table, and return the table's name."""
        name = self._new_name()
        self.tx.script(f"CREATE TEMP TABLE {name} AS {query}")
        return name

    def expose(self, table: str, rights: Sequence[str] = ("SELECT",)) -> str:
        """Create a view that gives the sandbox's role these rights on a table, in this transaction only."""
        return self.view_of(stored_types.with_original_types(self.tx, table) or f"TABLE {table}", rights)

    def view_of(self, query: str, rights: Sequence[str] = ("SELECT",)) -> str:
        """Create a view of a query that Rowmill wrote, and give the sandbox's role these rights on the view."""
        name = self._new_name()
        self.tx.script(
            f"CREATE TEMP VIEW {name} AS {query}; GRANT {comma_separated(rights)} ON {name} TO {self.sandbox.role}"
        )
        return name

    def _staged(self, name: str, rows: int, *, is_counted: bool = False) -> Staged:
        ((columns, size),) = self.tx.tuples(_COLUMNS, table=name)
        if not is_counted:
            self.limiter.spend(rows, size)
        return Staged(name, columns or {}, rows)

    def described(self, table: str, rows: int) -> Staged:
        """Describe an existing table as staged rows, without counting the rows against the limits."""
        query = stored_types.with_original_types(self.tx, table)
        return self._staged(self.table_of(query) if query else table, rows, is_counted=True)

    def texts(self, staged: Staged, max_rows: int, characters: int = 2048) -> list[list[str | None]]:
        """The first rows of a staged table as text, with long values cut."""
        values = comma_separated(f"left({quoted(column)}::text, {characters})" for column in staged.columns)
        return [list(row) for row in self.rows(f"SELECT {values} FROM {staged.table} LIMIT {max_rows}")]

    def rows(self, query: str) -> list[Any]:
        """The rows of a query that binds no values."""
        return self.tx.connection.execute(query).fetchall()


def definitions(columns: Mapping[str, str]) -> str:
    """The column definitions of a CREATE TABLE."""
    return comma_separated(f"{quoted(name)} {type_}" for name, type_ in columns.items())


@contextmanager
def opened(
    db: Database,
    limiter: Limiter,
    reads: Collection[TableName] | None = None,
    suffix: RoleSuffix = "sql",
    *,
    is_dry: bool = False,
) -> Iterator[Workspace]:
    """Open a workspace on one snapshot. Users' SQL may run there only if `reads` lists the tables that it reads.

    A dry workspace is rolled back entirely, including the creation of the sandbox's function.
    """
    sandbox, lockable = None, []
    if reads is not None:
        with db.transaction() as tx:
            sandbox = Sandbox(tx, suffix)
            lockable = [facts.table.sql for facts in sandbox.admit(tx, reads) if facts.kind in "rpv"]
            if is_dry:
                raise psycopg.Rollback
    with db.transaction(bulk=True) as tx, limiter.interruptible(tx.connection.cancel_safe):
        # A table that is truncated after a snapshot was taken looks empty to it, so the locks come first.
        lock = f"; LOCK {comma_separated(lockable)} IN ACCESS SHARE MODE" if lockable else ""
        tx.script(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ{lock}")
        workspace = Workspace(db, tx, limiter, suffix)
        if is_dry:
            workspace.sandbox.admit(tx, reads or ())
        elif sandbox:
            workspace.sandbox = sandbox
        workspace.reset_session()
        yield workspace
        if is_dry:
            raise psycopg.Rollback
        tx.script("DISCARD TEMP")
