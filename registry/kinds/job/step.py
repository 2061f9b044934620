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
    return templates.fill_sql(text, dict.fromkeys(templates.names_in(text)))


def tables_in(text: str, besides: Collection[str] = (), *, may_write: bool = False) -> list[TableName]:
    """The tables that a statement names. `besides` are the names under which it reads earlier steps' rows."""
    tables = selects.parsed(without_values(text), (), None, may_write=may_write).tables
    return [table for table in tables if table.schema or table.name not in besides]


def _is_a_select(text: str) -> str:
    selects.parsed(without_values(text), (), None)
    return text


Query = Annotated[str, Field(max_length=200_000), AfterValidator(_is_a_select)]
# `step`, or `branch.yes`.
Rows = Annotated[str, Field(max_length=130)]


class Step(Document):
    name: Word
    type: str
    depends_on: dict[Word, Literal["succeeded", "failed", "always", "yes", "no"]] = Field(default_factory=dict)
    when: When | None = None

    # Unless it says `when` or `depends_on`: whether it runs while no step has failed, or only once one has.
    runs_when: ClassVar[When] = "succeeded"
    gives_rows: ClassVar[bool] = False
    needs_every_input: ClassVar[bool] = True
    # Whether it only tells of the run. Then an empty input skips it, and a passed limit does not.
    only_reports: ClassVar[bool] = False
    figures: ClassVar[tuple[str, ...]] = ()

    @field_validator("depends_on", mode="before")
    @classmethod
    def _names_must_succeed(cls, names: Any) -> Any:
        return (
            dict.fromkeys(map(str, [names] if isinstance(names, str) else names), "succeeded")
            if isinstance(names, str | list)
            else names
        )

    @property
    def condition(self) -> When:
        """Its `when`, or the default."""
        return self.when or ("always" if self.depends_on else self.runs_when)

    @property
    def handles_failure(self) -> bool:
        """Whether it still runs after a `stop`, a limit or a fault has ended the run as a failure."""
        conditions = {self.when or (None if self.depends_on else self.runs_when), *self.depends_on.values()}
        return "failed" in conditions or (self.only_reports and "always" in conditions)

    def output_names(self) -> list[str]:
        """What later steps call its rows."""
        return [self.name] * self.gives_rows

    def figure_names(self) -> list[str]:
        return ["status", "rows_read", "rows_written", *["rows"] * self.gives_rows, *self.figures]

    def input_references(self) -> dict[Location, str]:
        """The rows that it reads, by the member that names them."""
        return {}

    def figure_references(self) -> dict[Location, str]:
        """Each `step.figure` that it reads."""
        return {}

    def needs(self) -> list[str]:
        references = [*self.depends_on, *self.input_references().values(), *self.figure_references().values()]
        return list(dict.fromkeys(reference.partition(".")[0] for reference in references))

    def starts(self) -> str | None:
        """The pipeline that it runs."""
        return None

    def reads(self) -> list[str]:
        """Tables, for lineage."""
        return []

    def tables_read(self) -> list[TableName]:
        """The tables of this database whose rows it can hand on or write."""
        return []

    def writes(self) -> list[TableName]:
        """The tables that the job must own."""
        return []

    def destination(self) -> str | None:
        """The table, here or on a connection, in which it keeps the rows that it takes."""
        return None

    @property
    def accumulates(self) -> bool:
        """Whether rows that it takes a second time may be stored a second time."""
        return False

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        """When it is deployed. Raises RowmillError."""

    def run(self, context: "StepContext") -> "Snooze | None":
        """It ends with `turn.done`, or says when to be run again. It may be run again after a crash, too."""
        raise NotImplementedError


class InputStep(Step):
    """One that may take the rows of an earlier step."""

    input: Rows | None = None

    @property
    def data(self) -> dict[str, str]:
        """The name by which its SQL reads them."""
        return {"data": self.input} if self.input else {}

    def input_references(self) -> dict[Location, str]:
        return {("input",): self.input} if self.input else {}


class RowsStep(InputStep):
    """One that must."""

    input: Rows
