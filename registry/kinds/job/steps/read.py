"""Read a table of this database, as it is now."""

from typing import ClassVar, Self

from pydantic import model_validator

from registry.db.names import TableName
from registry.declarations.texts import Table
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Step, tables_in, without_values
from registry.languages.sql import selects


class ReadTable(Step):
    table: Table
    where: str | None = None

    gives_rows: ClassVar = True

    @property
    def _sql(self) -> str:
        return f"SELECT * FROM {TableName.parse(self.table).sql} WHERE ({self.where or 'true'}\n)"

    @model_validator(mode="after")
    def _is_a_condition(self) -> Self:
        selects.parsed(without_values(self._sql), (), None)
        return self

    def reads(self) -> list[str]:
        return [self.table]

    def tables_read(self) -> list[TableName]:
        return tables_in(self._sql)

    def run(self, context: StepContext) -> None:
        with context.querying(self._sql) as (space, staged):
            context.done(space.tx, data=context.dataset(space, f"TABLE {staged.table}"))
