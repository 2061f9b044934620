"""Join paths again. The step runs if any input gave rows, and passes on the rows of all inputs."""

from typing import ClassVar

from pydantic import Field

from registry.db.statements import comma_separated, quoted
from registry.errors import Location, RowmillError
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Rows, Step


class Merge(Step):
    inputs: list[Rows] = Field(min_length=2, max_length=50)

    gives_rows: ClassVar = True
    needs_every_input: ClassVar = False

    def input_references(self) -> dict[Location, str]:
        return {("inputs", position): rows for position, rows in enumerate(self.inputs)}

    def gives_only_input_rows(self) -> bool:
        return True

    def run(self, context: StepContext) -> None:
        first, *others = [rows for rows in self.inputs if context.job_state.rows(rows)]
        if not others:
            return context.done(data=context.rows(first))
        with context.working() as space:
            staged = [context.staged(space, rows) for rows in (first, *others)]
            if len({frozenset(rows.columns) for rows in staged}) > 1:
                raise RowmillError("its inputs should have the same columns")
            columns = comma_separated(map(quoted, staged[0].columns))
            return context.done(
                space.tx,
                data=context.dataset(
                    space, " UNION ALL ".join(f"SELECT {columns} FROM {rows.table}" for rows in staged)
                ),
            )
