"""The shape of a job: how its steps refer to each other, and what they read and write.

Checks and decisions need only this. It is separate from `Step`, which runs in a context that refers to the whole job.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

from pydantic import Field, field_validator

from registry.db.names import TableName
from registry.declarations.workflows import Word
from registry.errors import Location
from registry.kinds.job.ports import Port, Wire
from registry.validation import Document

When = Literal["succeeded", "failed", "always"]


class StepOutline(Document):
    """The fields that every step has, and what a type of step says about itself. `Step` adds the work."""

    name: Word
    type: str
    depends_on: dict[Word, Literal["succeeded", "failed", "always", "yes", "no"]] = Field(default_factory=dict)
    when: When | None = None

    # The default of `when`, for a step without `depends_on`.
    runs_when: ClassVar[When] = "succeeded"
    gives_rows: ClassVar[bool] = False
    # What the step gives beside rows. Its figure `artifact` then names the version.
    gives: ClassVar[Port | None] = None
    needs_every_input: ClassVar[bool] = True
    # Whether the step only reports on the run. An empty input skips such a step, and an exceeded limit does not.
    only_reports: ClassVar[bool] = False
    # Whether the step ends the run when it runs.
    ends_run: ClassVar[bool] = False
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
        artifact = ["artifact"] if self.gives else []
        return ["status", "rows_read", "rows_written", *rows, *artifact, *self.figures]

    def input_references(self) -> dict[Location, str]:
        """The earlier steps' rows that this step reads, by the field that names them."""
        return {}

    def input_steps(self) -> set[str]:
        """The names of the steps whose rows this step reads."""
        return {reference.partition(".")[0] for reference in self.input_references().values()}

    def wires(self) -> dict[Location, Wire]:
        """The earlier steps' artifacts that this step takes, by the field that names them."""
        return {}

    def figure_references(self) -> dict[Location, str]:
        """Each `step.figure` that this step reads, by the field that names it."""
        return {}

    def needs(self) -> list[str]:
        """The names of the earlier steps that this step refers to."""
        references = [*self.depends_on, *self.input_references().values(), *self.figure_references().values()]
        references += [wire.step for wire in self.wires().values()]
        return list(dict.fromkeys(reference.partition(".")[0] for reference in references))

    def starts(self) -> str | None:
        """The name of the pipeline that this step runs."""
        return None

    def required_pipeline(self) -> str | None:
        """The name of a pipeline that must be deployed before this step's job."""
        return self.starts()

    def reads(self) -> list[str]:
        """The tables to show as the job's sources."""
        return []

    def tables_read(self) -> list[TableName]:
        """The tables of this database whose rows this step can pass on or write."""
        return []

    def datasets_read(self) -> list[str]:
        """The names of the kept datasets whose rows this step passes on."""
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

    def new_rows_key(self) -> Sequence[str] | None:
        """None, unless the step gives only the rows that are new since the last run.

        Then these are the columns whose values make a row new. If there are none, any change makes a row new.
        """
        return None

    def gives_only_input_rows(self) -> bool:
        """Whether all of the step's rows derive from its inputs, so that partial inputs give a partial result."""
        return False

    def partial_input_fault(self, new_rows_key: Sequence[str]) -> str | None:
        """What the step would destroy if it were given only new rows, and the fix. None if that is safe."""
        return None


class JobOutline(Protocol):
    """What a running step may know about its job. Implemented by `declaration.Job`."""

    @property
    def name(self) -> str: ...

    @property
    def vars(self) -> Mapping[str, str]: ...

    @property
    def steps(self) -> Sequence[StepOutline]: ...

    def parse(self, document: Any, /) -> "JobOutline":
        """Parse another stored job, or another version of this job."""

    def is_joined(self, name: str) -> bool:
        """Whether the named step's rows reach a step that needs another input too."""

    def writes(self) -> list[TableName]:
        """The tables that the steps declare as the job's own."""
