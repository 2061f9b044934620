"""Read a table of another database, and pass its rows on only if they have changed."""

from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import structs

from registry.connectors import connections
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.declarations.texts import Column, Duration, Table
from registry.kinds.job.context import StepContext
from registry.kinds.job.cursor_reads import CursorRead
from registry.kinds.job.replays import Replay
from registry.kinds.job.step import Step
from registry.languages.durations import parse_duration
from registry.runs import datasets
from registry.settings.model import Settings


class Refresh(Step):
    connection: str
    table: Table
    # A column that rises whenever a row is written. Only new and changed rows are then given.
    cursor: Column | None = None
    # With a cursor: how often every row is read, to find those that were written with an old value.
    compare_every: Duration = "24h"

    gives_rows: ClassVar = True

    def reads(self) -> list[str]:
        return [str(TableName(self.connection, TableName.parse(self.table).name))]

    def new_rows_key(self) -> Sequence[str] | None:
        return () if self.cursor else None

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        settings.connection(self.connection)

    def run(self, context: StepContext) -> None:
        memory = context.load_memory(self.connection, self.table, self.cursor)
        replay = Replay(context, self.name, memory)
        if self.cursor:
            self._read_past_cursor(context, replay, self.cursor, {} if replay.needs_earlier_rows() else memory)
        else:
            self._read_whole(context, replay, memory)

    def _read_whole(self, context: StepContext, replay: Replay, memory: dict[str, Any]) -> None:
        with connections(context.db, context.limiter) as remotes:
            spool = remotes.spool(self.connection, f"SELECT * FROM {remotes.remote(self.connection).table(self.table)}")
            remotes.close()
            with context.working() as space:
                data = context.dataset(space, f"TABLE {space.load(spool).table}")
                digest = datasets.digest(space.tx, data)
                is_given = digest != memory.get("digest") or context.is_joined
                if not is_given and replay.needs_whole_source():
                    is_given = True
                    replay.skip_unchanged_appends(space.tx)
                replay.done(space.tx, data if is_given else None, {"digest": digest})

    def _read_past_cursor(self, context: StepContext, replay: Replay, cursor: str, memory: dict[str, Any]) -> None:
        read = CursorRead(context, self.connection, self.table, cursor, memory)
        with connections(context.db, context.limiter) as remotes:
            read.extract(remotes, parse_duration(self.compare_every))
            with context.working() as space:
                new, state = read.load(space)
                replay.done(space.tx, new if new.rows or context.is_joined else None, structs.asdict(state))
