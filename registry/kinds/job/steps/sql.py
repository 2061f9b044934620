"""Run statements that change rows, in order and in one transaction."""

from typing import Annotated

from pydantic import AfterValidator, Field

from registry.db.names import TableName
from registry.errors import Invalid, RowmillError, counted
from registry.kinds.job import lineage
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, tables_in
from registry.languages.sql import lexing, selects
from registry.languages.sql.selects import Alteration
from registry.languages.templates import without_values
from registry.ownership import created_tables
from registry.tables import outputs, workspace
from registry.tables.table_access import TableAccess

MAX_STATEMENTS = 50


def _statements(text: str) -> list[str]:
    return [statement for _, statement in lexing.statements(text)]


def _check_statements(text: str) -> str:
    if not 0 < len(statements := _statements(text)) <= MAX_STATEMENTS:
        raise ValueError(f"should hold 1 to {MAX_STATEMENTS} statements")
    for number, statement in enumerate(statements, 1):
        try:
            selects.parsed(without_values(statement), (), None, may_write=True)
        except ValueError as error:
            raise ValueError(f"statement {number} {error}") from None
    return text


class RunSql(InputStep):
    sql: Annotated[str, Field(max_length=200_000), AfterValidator(_check_statements)]

    @property
    def accumulates(self) -> bool:
        return True

    def tables_read(self) -> list[TableName]:
        return [table for text in _statements(self.sql) for table in tables_in(text, self.data, may_write=True)]

    def alterations(self) -> list[Alteration]:
        return [each for text in _statements(self.sql) for each in selects.alterations(without_values(text))]

    def run(self, context: StepContext) -> None:
        statements = [context.select(statement, may_write=True) for statement in _statements(self.sql)]
        inputs = context.tables(self.data)
        reads = {table for statement in statements for table in statement.tables} - inputs.keys()
        with workspace.opened(context.db, context.limiter, reads, "dml") as space:
            context.ignore_own_writes(space)
            own = {outputs.qualified(space.tx, table) for table in context.job.writes()}
            for table in sorted(own & {facts.table for facts in space.sandbox.admitted.values()}):
                created_tables.protect_output(space.tx, table, lineage.of_steps(space.tx, context.job, [self]))
            # Protecting a table may have enabled its row-level security, which the sandbox must check.
            space.sandbox.admit(space.tx, reads)
            access = TableAccess(space, context.run.pipeline, context.job.writes(), inputs=inputs)
            written = 0
            for number, statement in enumerate(statements, 1):
                try:
                    rows = access.execute(statement)
                except Invalid as invalid:
                    raise RowmillError(f"statement {number}: {invalid}") from None
                context.log(f"statement {number}: {counted(rows)}")
                if statement.changes_rows:
                    written += rows
            context.limiter.spend(written)
            context.done(space.tx, rows_read=0, rows_written=written)
