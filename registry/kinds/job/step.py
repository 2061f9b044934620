"""The base classes of step types, and the types of the fields that hold SQL or refer to earlier rows."""

from collections.abc import Collection
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.errors import Location
from registry.kinds.job.context import StepContext
from registry.kinds.job.outline import StepOutline
from registry.languages.sql import selects
from registry.languages.sql.selects import Alteration
from registry.languages.templates import without_values
from registry.runs import steps
from registry.runs.leased_run import Snooze
from registry.settings.model import Queue, Settings


def tables_in(text: str, input_names: Collection[str] = (), *, may_write: bool = False) -> list[TableName]:
    """The tables that a statement names, except the names under which it reads earlier steps' rows."""
    tables = selects.parsed(without_values(text), (), None, may_write=may_write).tables
    return [table for table in tables if table.schema or table.name not in input_names]


def _is_a_select(text: str) -> str:
    selects.parsed(without_values(text), (), None)
    return text


Query = Annotated[str, Field(max_length=200_000), AfterValidator(_is_a_select)]
# A reference to an earlier step's rows: `step`, or `branch.yes`.
Rows = Annotated[str, Field(max_length=130)]


class Step(StepOutline):
    # The queue of the workers that run it.
    queue: ClassVar[Queue] = "default"

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        """Check the step when its job is deployed. Raises RowmillError."""

    def alterations(self) -> list[Alteration]:
        """The inserts and updates that this step's statements make."""
        return []

    def run(self, context: StepContext) -> Snooze | None:
        """Do the work and call `context.done`, or return a Snooze to be called again. A crash repeats the call too."""
        raise NotImplementedError

    def skip(self, context: StepContext, tx: Transaction, reason: str | None) -> None:
        """Record that the step does not run."""
        steps.record(tx, context.run.id, self.name, "skipped", reason)


class InputStep(Step):
    """A step that may take the rows of an earlier step."""

    input: Rows | None = None

    @property
    def data(self) -> dict[str, str]:
        """The input, under the name by which the step's SQL reads it."""
        return {"data": self.input} if self.input else {}

    def input_references(self) -> dict[Location, str]:
        return {("input",): self.input} if self.input else {}


class RowsStep(InputStep):
    """A step that requires an input."""

    input: Rows
