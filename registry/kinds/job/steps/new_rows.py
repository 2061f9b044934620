"""Pass on only the rows that were not there when the job last succeeded."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from registry.declarations.texts import Columns
from registry.kinds.job.context import StepContext
from registry.kinds.job.replays import Replay
from registry.kinds.job.row_identity import identity
from registry.kinds.job.step import RowsStep


class NewRows(RowsStep):
    # Without a key, a changed row counts as new too.
    key: Columns = Field(default_factory=list)

    gives_rows: ClassVar = True

    def new_rows_key(self) -> Sequence[str]:
        return self.key

    def run(self, context: StepContext) -> None:
        """Compare the rows with those of the last run. Unlike a cursor, that cannot miss a row that commits late."""
        memory = context.load_memory(self.input, self.key)
        replay = Replay(context, self.name, memory)
        seen = None if replay.needs_earlier_rows() else memory.get("data")
        with context.working() as space:
            staged = context.staged(space, self.input)
            staged.require_columns(self.key)
            digest = identity(self.key or list(staged.columns))
            is_new = f"NOT EXISTS (SELECT FROM {seen.table} k WHERE k.identity = {digest})" if seen else "true"
            new = context.dataset(space, f"SELECT s.* FROM {staged.table} s WHERE {is_new}")
            seen = context.dataset(space, f"SELECT {digest} AS identity FROM {staged.table} s")
            replay.done(space.tx, new if new.rows or context.is_joined else None, {"data": seen}, "nothing new")
