"""Run statements that change rows, in order and in one transaction."""

from typing import Annotated

from pydantic import AfterValidator, Field

from registry.errors import Invalid, RowmillError, counted
from registry.steps.step import InputStep, without_values
from registry.steps.turn import Turn
from registry.workflows import lexing, outputs, selects, workspace
from registry.workflows.sandbox import Sandbox

MAX_STATEMENTS = 50


def _statements(text: str) -> list[str]:
    return [statement for _, statement in lexing.statements(text)]


def _are_changes(text: str) -> str:
    if not 0 < len(found := _statements(text)) <= MAX_STATEMENTS:
        raise ValueError(f"should hold 1 to {MAX_STATEMENTS} statements")
    for number, statement in enumerate(found, 1):
        try:
            selects.parsed(without_values(statement), (), None, may_write=True)
        except ValueError as error:
            raise ValueError(f"statement {number} {error}") from None
    return text


class RunSql(InputStep):
    sql: Annotated[str, Field(max_length=200_000), AfterValidator(_are_changes)]

    def run(self, turn: Turn) -> None:
        statements = [turn.select(statement, may_write=True) for statement in _statements(self.sql)]
        lent = turn.tables(self.data)
        reads = {table for statement in statements for table in statement.tables} - lent.keys()
        with turn.db.transaction() as tx:
            sandbox = Sandbox(tx, "dml")
            # The job's own tables need no leave. For any other, its owner grants the right to write.
            for facts in sandbox.admit(tx, reads):
                if outputs.owner_of(tx, facts.table) == turn.run.pipeline:
                    sandbox.grant(tx, facts, ["INSERT", "UPDATE", "DELETE"])
        with workspace.opened(turn.db, turn.allowance, reads, "dml") as space:
            relations, written = {name: space.lend(table) for name, table in lent.items()}, 0
            for number, statement in enumerate(statements, 1):
                try:
                    rows = space.execute(statement, statement.reading(relations))
                except Invalid as invalid:
                    advice = f"; its owner can GRANT that TO {sandbox.role}" * str(invalid).startswith(
                        "permission denied for table"
                    )
                    raise RowmillError(f"statement {number}: {invalid}{advice}") from None
                turn.log(f"statement {number}: {counted(rows)}")
                written += rows * statement.changes_rows
            turn.allowance.spend(written)
            turn.done(space.tx, rows_read=0, rows_written=written)
