"""Pass on only the rows that were not there when the job last succeeded."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from registry.declarations.texts import Columns
from registry.errors import RowmillError, suggest
from registry.sql import listed, quoted
from registry.steps.step import RowsStep
from registry.steps.turn import Turn
from registry.workflows.progress import Data
from registry.workflows.workspace import Staged, Workspace


def unseen(
    turn: Turn, space: Workspace, staged: Staged, key: Sequence[str], seen: Data | None
) -> tuple[Data | None, Data]:
    """The new rows, if there are any, and what to remember. Rows are compared, so commit order cannot hide one."""
    for column in (column for column in key if column not in staged.columns):
        raise RowmillError(f"its rows have no column {column!r}{suggest(column, staged.columns)}")
    identity = f"md5(ROW({listed(f's.{quoted(column)}' for column in key or staged.columns)})::text)::uuid"
    is_new = f"NOT EXISTS (SELECT FROM {seen.table} k WHERE k.identity = {identity})" if seen else "true"
    new = turn.dataset(space, f"SELECT s.* FROM {staged.table} s WHERE {is_new}")
    return new if new.rows or turn.is_joined else None, turn.dataset(
        space, f"SELECT {identity} AS identity FROM {staged.table} s"
    )


class NewRows(RowsStep):
    # Without one, a row that has changed is new too.
    key: Columns = Field(default_factory=list)

    gives_rows: ClassVar = True

    def run(self, turn: Turn) -> None:
        seen = turn.recall(self.input, self.key).get("data")
        with turn.working() as space:
            new, seen = unseen(turn, space, turn.staged(space, self.input), self.key, seen)
            turn.done(space.tx, message=None if new else "nothing new", data=new, memory={"data": seen})
