"""Write rows into a table of another database, in one transaction there."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from registry.connectors import connections
from registry.connectors.connector import require_writable
from registry.db.database import Transaction
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.declarations.texts import Columns, Table
from registry.errors import counted
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import RowsStep
from registry.settings.model import Settings
from registry.tables.remote.dialect import dialect_of
from registry.tables.writes import Written

_BATCH_ROWS = 2000
_TRIAL_TABLE = "_rowmill_dry_run"
# Values of these types are sent as they are. Every other type is sent as text.
_NATIVE = (
    "smallint",
    "integer",
    "bigint",
    "numeric",
    "real",
    "double precision",
    "boolean",
    "date",
    "timestamp",
    "bytea",
)


class WriteOut(RowsStep):
    connection: str
    table: Table
    mode: Literal["merge", "overwrite", "append"] = "merge"
    key: Columns = Field(default_factory=list)
    # Only check that the table's columns can hold the rows.
    dry_run: bool = False

    figures: ClassVar = ("rows_removed",)

    @model_validator(mode="after")
    def _has_a_key_to_merge_by(self) -> Self:
        if bool(self.key) != (self.mode == "merge"):
            raise ValueError("needs a key for mode: merge, and takes none for the other modes")
        return self

    def destination(self) -> str | None:
        # A dry run stores nothing, so the step gets all rows again once it writes.
        return None if self.dry_run else f"{self.connection} {self.table}"

    @property
    def accumulates(self) -> bool:
        return self.mode == "append" and not self.dry_run

    def partial_input_fault(self, new_rows_key: Sequence[str]) -> str | None:
        if self.mode != "overwrite":
            return None
        return "overwrite would delete the earlier rows; set mode: merge with a key, or mode: append"

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        require_writable(self.connection, settings.connection(self.connection))

    def run(self, context: StepContext) -> None:
        with connections(context.db, context.limiter) as remotes, context.working() as space:
            remote, staged = remotes.remote(self.connection, to_write=True), context.staged(space, self.input)
            staged.require_columns(self.key)
            space.tx.allow_pauses()
            if self.dry_run:
                # Writing and rolling back would fire triggers, and change a table that has no transactions.
                dialect = dialect_of(remote)
                dialect.create_temporary_like(_TRIAL_TABLE, remote.table(self.table), staged.columns, ())
                dialect.fill(_TRIAL_TABLE, space, staged)
                context.done(space.tx, message=f"a dry run: {self.table} can hold its {counted(staged.rows)}")
                return
            removed = 0
            if self.mode != "append" or remote.is_first_delivery(context.receipt):
                if self.mode == "overwrite":
                    removed = remote.execute(escape_percent(f"DELETE FROM {remote.table(self.table)}"))
                values = (
                    quoted(name) if type_.startswith(_NATIVE) and not type_.endswith("]") else f"{quoted(name)}::text"
                    for name, type_ in staged.columns.items()
                )
                with space.tx.connection.cursor("outgoing") as cursor:
                    cursor.execute(f"SELECT {comma_separated(values)} FROM {staged.table}")
                    remote.put(
                        remote.table(self.table),
                        list(staged.columns),
                        self.key,
                        iter(lambda: cursor.fetchmany(_BATCH_ROWS), []),
                    )
                context.leased_run.fence(space.tx)
                remote.commit()
            written = Written.by_replacing(staged.rows, removed)
            context.log(written.log_line())
            context.done(space.tx, rows_written=written.total, rows_removed=written.removed)
