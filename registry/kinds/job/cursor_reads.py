"""Reads a connection's table past a cursor, so that a row which commits late is still given, and given once.

A run reads again from a position that trails the open transactions, as `capture.positions` describes, and compares the
rows with those that it has given. A periodic comparison reads every row, and so finds backdated rows.
"""

from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from registry.capture import positions
from registry.connectors import Connections, connector_class
from registry.db.spool import Spool
from registry.db.statements import Statements, comma_separated, quoted
from registry.errors import RowmillError, counted, suggest
from registry.kinds.job.context import StepContext
from registry.kinds.job.row_identity import identity
from registry.runs.steps import Dataset
from registry.tables.workspace import Staged, Workspace

sql = Statements(__file__)

# A table of up to this many rows is compared in every run.
SMALL_TABLE_ROWS = 10_000
# The assumed length of a transaction that the server does not show. The comparison catches a longer one.
_LONGEST_TRANSACTION = timedelta(hours=1)
# The types whose order does not depend on a collation, and so is the same here as on the other server.
_ORDERED_ALIKE = ("smallint", "integer", "bigint", "numeric", "date", "timestamp")


class Candidate(Struct, frozen=True):
    """A cursor value that becomes the position once the transactions that were open at its read have ended."""

    value: str
    seen_at: datetime
    # The result of `Connector.open_transactions` when the value was read.
    transactions: list[str] | None


class CursorState(Struct, frozen=True):
    """The memory of a `refresh` step. The first release stored only `data` and `last`."""

    # `data` holds the identities of the rows that the last run read. `earlier` holds those that other runs have read
    # since the last comparison.
    data: Dataset | None = None
    earlier: Dataset | None = None
    # The newest settled value.
    last: str | None = None
    position: str | None = None
    candidate: Candidate | None = None
    # The columns that the identities are made of.
    columns: list[str] | None = None
    compared_at: datetime | None = None
    rows_compared: int = 0


class CursorRead:
    """One run's read. Call `extract`, then `load`."""

    def __init__(self, context: StepContext, connection: str, table: str, cursor: str, memory: dict[str, Any]) -> None:
        self._context, self._connection, self._table, self._cursor = context, connection, table, cursor
        self._state = msgspec.convert(msgspec.to_builtins(memory), CursorState)
        self._connector = connector_class(context.settings.connection(connection))
        self._now = context.run.started_at or context.run.queued_at

    def extract(self, remotes: Connections, compare_every: timedelta) -> None:
        """Spool the rows from the last value on and, separately, the older rows that must be read again."""
        state = self._state
        # A transaction that ends after the snapshot is taken is missing from it, so this check comes first.
        self._is_candidate_safe = self._has_candidate_settled(remotes)
        remotes.close()

        remote = remotes.remote(self._connection)
        query, cursor = f"SELECT * FROM {remote.table(self._table)}", remote.quoted(self._cursor)
        recent = "" if state.last is None else f" WHERE {cursor} >= {remote.literal(state.last)} OR {cursor} IS NULL"
        self._recent = remotes.spool(self._connection, query + recent)
        if self._cursor not in (columns := self._recent.columns):
            raise RowmillError(f"{self._table} has no column {self._cursor!r}{suggest(self._cursor, columns)}")

        is_due = state.compared_at is None or self._now - state.compared_at >= compare_every
        is_small = state.rows_compared <= SMALL_TABLE_ROWS
        position = None if is_due or is_small or state.columns != list(columns) else state.position
        self._compares = position is None
        self._older: Spool | None = None
        if state.last is not None:
            older = f" WHERE {cursor} < {remote.literal(state.last)}"
            if position is not None:
                older += f" AND {cursor} >= {remote.literal(position)}"
            # These rows were counted by the run that gave them. Counting them again would keep a table that has
            # outgrown a limit from ever being compared.
            with self._context.limiter.uncounted():
                self._older = remotes.spool(self._connection, query + older)
        self._open_transactions = remote.open_transactions()
        remotes.close()

    def _has_candidate_settled(self, remotes: Connections) -> bool:
        candidate = self._state.candidate
        if candidate is None:
            return True
        remote = remotes.remote(self._connection)
        have_ended = None if candidate.transactions is None else remote.have_ended(candidate.transactions)
        if have_ended is not None:
            return have_ended
        self._context.log(
            f"it cannot see all open transactions there, and allows them an hour; {remote.VISIBILITY_ADVICE}"
        )
        return self._now - candidate.seen_at >= _LONGEST_TRANSACTION

    def load(self, space: Workspace) -> tuple[Dataset, CursorState]:
        """Return the rows that no successful run has given, and the state to remember."""
        state, recent = self._state, space.load(self._recent)
        older = space.load(self._older) if self._older else None
        read = f"SELECT *, false AS _rowmill_is_older FROM {recent.table}"
        if older:
            read += f" UNION ALL SELECT *, true FROM {older.table}"
            self._context.log(
                f"read {counted(older.rows, 'older row')} again, {'all' if self._compares else 'from its position'}"
            )
        new = self._context.dataset(space, self._new_rows(read, recent))
        data = self._context.dataset(space, f"SELECT {identity(list(recent.columns))} AS identity FROM ({read}) s")

        # With nothing at or past the last value, the table may have been emptied and numbered anew.
        has_restarted = self._compares and older is not None and not recent.rows
        last = self._newest(space, older) if older and has_restarted else self._newest(space, recent) or state.last
        position, candidate = state.position, state.candidate
        if self._is_candidate_safe or has_restarted:
            position = None if has_restarted or candidate is None else candidate.value
            candidate = None if last is None else Candidate(last, self._now, self._open_transactions)
        return new, CursorState(
            data=data,
            earlier=None if self._compares else self._earlier(space, data),
            last=last,
            position=position,
            candidate=candidate,
            columns=list(recent.columns),
            compared_at=self._now if self._compares else state.compared_at,
            rows_compared=data.rows if self._compares else state.rows_compared,
        )

    def _new_rows(self, read: str, staged: Staged) -> str:
        state, columns = self._state, comma_separated(map(quoted, staged.columns))
        if state.data is None:
            return f"SELECT {columns} FROM ({read}) s"
        # A column that has been added makes no row new.
        known = state.columns if state.columns and set(state.columns) <= staged.columns.keys() else None
        row_identity = identity(known or list(staged.columns))
        given = f"SELECT identity, true AS is_recent FROM {state.data.table}"
        if self._compares and state.earlier:
            given += f" UNION ALL SELECT identity, false FROM {state.earlier.table}"

        # Whether an older row would be among the identities if it had been given.
        if known:
            is_comparable = "true"
        elif state.columns is None and staged.columns[self._cursor].startswith(_ORDERED_ALIKE):
            pieces = {"cursor": quoted(self._cursor), "read": read, "identity": row_identity, "data": state.data.table}
            is_comparable = sql.script("within_last_read", **pieces)
        else:
            is_comparable = "false"
        return sql.script(
            "new_rows", columns=columns, read=read, identity=row_identity, given=given, is_comparable=is_comparable
        )

    def _newest(self, space: Workspace, staged: Staged) -> str | None:
        cursor, type_ = quoted(self._cursor), staged.columns[self._cursor]
        newest_text = self._connector.as_remote_text(f"max({cursor})", type_)
        query = f"SELECT {newest_text} FROM {staged.table} WHERE {positions.is_settled(cursor, type_)}"
        newest: str | None = space.rows(query)[0][0]
        return newest

    def _earlier(self, space: Workspace, data: Dataset) -> Dataset:
        """Store the identities that the position has passed.

        A successful run gave those rows, so they are stored even if this run fails.
        """
        state = self._state
        assert state.data
        passed = sql.script("passed", before=state.data.table, now=data.table)
        if state.earlier is None:
            return self._context.dataset(space, passed)
        space.tx.script(f"INSERT INTO {state.earlier.table} {passed}")
        return state.earlier
