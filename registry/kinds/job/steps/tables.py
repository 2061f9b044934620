"""Write rows into a table that the job owns, and pass the whole table on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from registry.db.names import TableName
from registry.declarations.texts import Columns, Table
from registry.kinds.job import lineage
from registry.kinds.job.context import StepContext
from registry.kinds.job.replays import table_identity
from registry.kinds.job.step import RowsStep
from registry.runs.steps import Dataset
from registry.tables import outputs
from registry.tables.publishing import publish
from registry.tables.writes import TableWrite


class _TableStep(RowsStep):
    table: Table

    gives_rows: ClassVar = True
    figures: ClassVar = ("rows_removed",)

    def writes(self) -> list[TableName]:
        return [TableName.parse(self.table)]

    def destination(self) -> str:
        return self.table

    def _publish(self, context: StepContext, write: TableWrite) -> None:
        with context.working() as space:
            context.ignore_own_writes(space)
            staged = context.staged(space, self.input)
            written = publish(
                space,
                context.run.pipeline,
                replace(write, types_may_vary=True, sources=lineage.of_steps(space.tx, context.job, [self])),
                staged,
                "columns" if context.run.full_refresh else "no",
            )
            table = outputs.qualified(space.tx, write.table).sql
            ((rows,),) = space.rows(f"SELECT count(*) FROM {table}")
            context.log(written.log_line())
            memory = table_identity(space.tx, write.table)
            context.done(
                space.tx,
                data=Dataset(table, rows),
                memory=memory,
                rows_written=written.total,
                rows_removed=written.removed,
            )


class Upsert(_TableStep):
    key: Annotated[Columns, Field(min_length=1)]

    def run(self, context: StepContext) -> None:
        self._publish(context, TableWrite(TableName.parse(self.table), "merge", self.key))


class ReplacePartitions(_TableStep):
    partition_by: Annotated[Columns, Field(min_length=1)]

    def partial_input_fault(self, new_rows_key: Sequence[str]) -> str | None:
        # If a new key means a new partition, then every row of that partition is new.
        if new_rows_key and {*new_rows_key} <= {*self.partition_by}:
            return None
        return "replacing a partition would delete its earlier rows; use type: upsert with a key"

    def run(self, context: StepContext) -> None:
        self._publish(
            context, TableWrite(TableName.parse(self.table), "replace_partitions", partition_by=self.partition_by)
        )
