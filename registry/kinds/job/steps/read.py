"""Read a table of this database as it is now, or a version of a dataset that a job has kept."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, model_validator

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.declarations.texts import Table
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Step, tables_in
from registry.languages.sql import selects
from registry.languages.templates import without_values
from registry.runs import dataset_versions
from registry.runs.dataset_versions import Reference
from registry.settings.model import Settings
from registry.tables import workspace


def _is_a_reference(text: str) -> str:
    Reference.parse(text)
    return text


class ReadTable(Step):
    table: Table | None = None
    # `name` for the latest version, or `name@3`.
    dataset: Annotated[str, AfterValidator(_is_a_reference)] | None = None
    where: str | None = None

    gives_rows: ClassVar = True
    figures: ClassVar = ("version",)

    @property
    def _reference(self) -> Reference | None:
        return Reference.parse(self.dataset) if self.dataset else None

    @property
    def _sql(self) -> str:
        source = TableName(None, self._reference.name) if self._reference else TableName.parse(self.table or "")
        return f"SELECT * FROM {source.sql} WHERE ({self.where or 'true'}\n)"

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.table is None) == (self.dataset is None):
            raise ValueError("needs either table or dataset")
        selects.parsed(without_values(self._sql), (), None)
        return self

    def reads(self) -> list[str]:
        return [self.table] if self.table else []

    def datasets_read(self) -> list[str]:
        return [self._reference.name] if self._reference else []

    def tables_read(self) -> list[TableName]:
        return tables_in(self._sql, self.datasets_read())

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        # The latest version may be one that an earlier step or another job has yet to make.
        if self._reference and self._reference.version:
            dataset_versions.require(tx, self._reference)

    def run(self, context: StepContext) -> None:
        if self._reference:
            return self._read_version(context, self._reference)
        with context.querying(self._sql) as (space, staged):
            return context.done(space.tx, data=context.dataset(space, f"TABLE {staged.table}"))

    def _read_version(self, context: StepContext, reference: Reference) -> None:
        with workspace.opened(context.db, context.limiter, self.tables_read() if self.where else None) as space:
            found = dataset_versions.require(space.tx, reference)
            if self.where:
                view = {TableName(None, found.name): space.expose(found.data_table)}
                data = context.dataset(space, f"TABLE {space.select(context.select(self._sql), view).table}")
            else:
                context.limiter.spend(found.rows)
                data = found.data
            context.log(f"read {found.name}@{found.version}")
            context.done(space.tx, data=data, version=found.version)
