"""Read a table of another database, and pass its rows on only if they have changed."""

from typing import Any, ClassVar

from registry.database import Transaction
from registry.declarations.names import TableName
from registry.declarations.texts import Column, Table
from registry.errors import RowmillError, suggest
from registry.settings import Settings
from registry.sql import quoted
from registry.steps.new_rows import unseen
from registry.steps.step import Step
from registry.steps.turn import Turn
from registry.workflows import templates
from registry.workflows.connections import connections
from registry.workflows.progress import Data
from registry.workflows.workspace import Staged, Workspace


class Refresh(Step):
    connection: str
    table: Table
    # A column that rises whenever a row is written. Only rows from its last value on are read.
    cursor: Column | None = None

    gives_rows: ClassVar = True

    def reads(self) -> list[str]:
        return [str(TableName(self.connection, TableName.parse(self.table).name))]

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        settings.connection(self.connection)

    def run(self, turn: Turn) -> None:
        memory = turn.recall(self.connection, self.table, self.cursor)
        with connections(turn.db, turn.allowance) as remotes:
            remote = remotes.remote(self.connection)
            query = f"SELECT * FROM {remote.table(self.table)}"
            if self.cursor and (last := memory.get("last")) is not None:
                # Rows that share the last value may have come since.
                value = templates.fill_sql("{{ cursor.last }}", {"cursor.last": last}, mysql=remote.settings.is_mysql)
                query += f" WHERE {remote.quoted(self.cursor)} >= {value} OR {remote.quoted(self.cursor)} IS NULL"
            spool = remotes.spool(self.connection, query)
            remotes.close()
            with turn.working() as space:
                staged = space.load(spool)
                data, memory = (
                    self._past(turn, space, staged, self.cursor, memory)
                    if self.cursor
                    else self._whole(turn, space, staged, memory)
                )
                turn.done(space.tx, message=None if data else "nothing has changed", data=data, memory=memory)

    def _whole(
        self, turn: Turn, space: Workspace, staged: Staged, memory: dict[str, Any]
    ) -> tuple[Data | None, dict[str, Any]]:
        data = turn.dataset(space, f"TABLE {staged.table}")
        return None if data.digest == memory.get("digest") and not turn.is_joined else data, {"digest": data.digest}

    def _past(
        self, turn: Turn, space: Workspace, staged: Staged, cursor: str, memory: dict[str, Any]
    ) -> tuple[Data | None, dict[str, Any]]:
        if cursor not in staged.columns:
            raise RowmillError(f"{self.table} has no column {cursor!r}{suggest(cursor, staged.columns)}")
        new, seen = unseen(turn, space, staged, (), memory.get("data"))
        # MySQL reads a time in its session's zone, which is UTC, and takes no offset.
        is_mysql_time = (
            staged.columns[cursor].endswith("with time zone") and turn.settings.connection(self.connection).is_mysql
        )
        ((last,),) = space.rows(
            f"SELECT max({quoted(cursor)}){'::timestamp' * is_mysql_time}::text FROM {staged.table}"
        )
        return new, {"data": seen, "last": last or memory.get("last")}
