"""Bring paths back together. It runs if any of them gave rows, and passes on all that came."""

from typing import ClassVar

from pydantic import Field

from registry.db.statements import listed, quoted
from registry.errors import Location, RowmillError
from registry.kinds.job.steps.context import Turn
from registry.kinds.job.steps.step import Rows, Step


class Merge(Step):
    inputs: list[Rows] = Field(min_length=2, max_length=50)

    gives_rows: ClassVar = True
    needs_every_input: ClassVar = False

    def takes(self) -> dict[Location, str]:
        return {("inputs", position): rows for position, rows in enumerate(self.inputs)}

    def run(self, turn: Turn) -> None:
        first, *others = [rows for rows in self.inputs if turn.find(rows)]
        if not others:
            return turn.done(data=turn.rows(first))
        with turn.working() as space:
            staged = [turn.staged(space, rows) for rows in (first, *others)]
            if len({frozenset(each.columns) for each in staged}) > 1:
                raise RowmillError("its inputs should have the same columns")
            columns = listed(map(quoted, staged[0].columns))
            return turn.done(
                space.tx,
                data=turn.dataset(space, " UNION ALL ".join(f"SELECT {columns} FROM {each.table}" for each in staged)),
            )
