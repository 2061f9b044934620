"""Run a SELECT over earlier steps' rows and any table. Its result is reused while nothing that it reads changes."""

import re
from typing import ClassVar

from pydantic import Field

from registry.db.catalog import Catalog
from registry.db.names import TableName
from registry.declarations.workflows import Word
from registry.errors import Location
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, Query, Rows, tables_in
from registry.planning import dependencies
from registry.runs import datasets

_CLOCK = re.compile(r"\b(current_\w+|localtime\w*|now|today|tomorrow|yesterday|tablesample)\b", re.IGNORECASE)


class RunQuery(InputStep):
    sql: Query
    inputs: dict[Word, Rows] = Field(default_factory=dict)

    gives_rows: ClassVar = True
    figures: ClassVar = ("reused",)

    def input_references(self) -> dict[Location, str]:
        return super().input_references() | {("inputs", name): rows for name, rows in self.inputs.items()}

    def tables_read(self) -> list[TableName]:
        return tables_in(self.sql, self.inputs | self.data)

    def gives_only_input_rows(self) -> bool:
        """A query that reads another table too may fetch whole partitions from that table."""
        return not self.tables_read()

    def run(self, context: StepContext) -> None:
        inputs, select = self.inputs | self.data, context.select(self.sql)
        given = {name: context.rows(rows) for name, rows in inputs.items()}
        with context.db.transaction() as tx:
            definitions = dependencies.definitions_in(tx, select.text)
            unsteady = Catalog(tx).unsteady_functions(set(re.findall(r'(\w+)"?\s*\(', select.text.lower())))
        fixed = {name for name, data in given.items() if datasets.is_fixed(data)}
        reads_only_inputs = all(table.schema is None and table.name in fixed for table in select.tables)
        is_deterministic = reads_only_inputs and not unsteady and not _CLOCK.search(select.text)
        if is_deterministic:
            with context.working() as space:
                digests = {name: datasets.digest(space.tx, data) for name, data in given.items()}
            if data := context.load_memory(select.text, digests, *definitions).get("data"):
                context.log("neither it nor its inputs have changed, so its last result stands")
                return context.done(data=data, reused=True)
        with context.querying(self.sql, inputs) as (space, staged):
            data = context.dataset(space, f"TABLE {staged.table}")
            return context.done(space.tx, data=data, memory={"data": data} if is_deterministic else None, reused=False)
