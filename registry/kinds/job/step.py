"""What every step declares, and what a kind of step tells of itself."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, field_validator

from registry.db.database import Transaction
from registry.db.names import TableName
from registry.declarations.workflows import Word
from registry.errors import Location
from registry.languages import templates
from registry.languages.sql import selects
from registry.settings.model import Settings
from registry.validation import Document

if TYPE_CHECKING:
    from registry.kinds.job.context import StepContext
    from registry.runs.leased_run import Snooze

When = Literal["succeeded", "failed", "always"]


def without_values(text: str) -> str:
    """The SQL with a stand-in for each placeholder, so that it can be parsed before a run."""
    return templates.fill_sql(text, dict.fromkeys(templates.names_in(text)))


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


class Step(Document):
    name: Word
    type: str
    depends_on: dict[Word, Literal["succeeded", "failed", "always", "yes", "no"]] = Field(default_factory=dict)
    when: When | None = None

    # The default of `when`, for a step without `depends_on`.
    runs_when: ClassVar[When] = "succeeded"
    gives_rows: ClassVar[bool] = False
    needs_every_input: ClassVar[bool] = True
    # Whether the step only reports on the run. An empty input skips such a step, and an exceeded limit does not.
    only_reports: ClassVar[bool] = False
    # The figures that the step reports, beside those that every step has.
    figures: ClassVar[tuple[str, ...]] = ()

    @field_validator("depends_on", mode="before")
    @classmethod
    def _expand_names(cls, names: Any) -> Any:
        return (
            dict.fromkeys(map(str, [names] if isinstance(names, str) else names), "succeeded")
            if isinstance(names, str | list)
            else names
        )

    @property
    def condition(self) -> When:
        """The step's `when`, or its default."""
        return self.when or ("always" if self.depends_on else self.runs_when)

    @property
    def handles_failure(self) -> bool:
        """Whether the step still runs after a `stop`, a limit or a fault has ended the run as a failure."""
        conditions = {self.when or (None if self.depends_on else self.runs_when), *self.depends_on.values()}
        return "failed" in conditions or (self.only_reports and "always" in conditions)

    def output_names(self) -> list[str]:
        """The references by which later steps can take this step's rows."""
        return [self.name] if self.gives_rows else []

    def figure_names(self) -> list[str]:
        rows = ["rows"] if self.gives_rows else []
        return ["status", "rows_read", "rows_written", *rows, *self.figures]

    def input_references(self) -> dict[Location, str]:
        """The earlier steps' rows that this step reads, by the field that names them."""
        return {}

    def figure_references(self) -> dict[Location, str]:
        """Each `step.figure` that this step reads, by the field that names it."""
        return {}

    def needs(self) -> list[str]:
        """The names of the earlier steps that this step refers to."""
        references = [*self.depends_on, *self.input_references().values(), *self.figure_references().values()]
        return list(dict.fromkeys(reference.partition(".")[0] for reference in references))

    def starts(self) -> str | None:
        """The name of the pipeline that this step runs."""
        return None

    def reads(self) -> list[str]:
        """The tables to show as the job's sources."""
        return []

    def tables_read(self) -> list[TableName]:
        """The tables of this database whose rows this step can pass on or write."""
        return []

    def writes(self) -> list[TableName]:
        """The tables that the job must own."""
        return []

    def destination(self) -> str | None:
        """The table, here or on a connection, in which this step stores its input."""
        return None

    @property
    def accumulates(self) -> bool:
        """Whether this step may store a row twice if it is given the row twice."""
        return False

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        """Check the step when its job is deployed. Raises RowmillError."""

    def run(self, context: "StepContext") -> "Snooze | None":
        """Do the work and call `context.done`, or return a Snooze to be called again. A crash repeats the call too."""
        raise NotImplementedError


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
