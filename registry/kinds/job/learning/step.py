"""The base classes of the steps that work in the subprocess of a training worker."""

from typing import Annotated, ClassVar

from pydantic import Field

from registry.db.database import Transaction
from registry.declarations.artifacts import ArtifactName
from registry.declarations.texts import Column
from registry.declarations.training import MAX_FEATURES, Treatment
from registry.declarations.workflows import Word
from registry.errors import Location
from registry.kinds.job.ports import Wire
from registry.kinds.job.step import RowsStep
from registry.learning import artifacts
from registry.learning.tasks import Result
from registry.runs.states import RunState
from registry.settings.model import Settings

Features = Annotated[list[Column], Field(max_length=MAX_FEATURES)]
Treatments = Annotated[dict[Column, Treatment], Field(max_length=MAX_FEATURES)]


class LearningStep(RowsStep):
    queue: ClassVar = "training"


class ModelStep(LearningStep):
    """A step that runs an earlier step's model on rows."""

    model: Word

    def wires(self) -> dict[Location, Wire]:
        return {("model",): Wire(self.model, ("model",))}


class SavingStep(LearningStep):
    """A step whose artifact is the next version of `save_as`, which is by default `job.step`."""

    save_as: ArtifactName | None = None

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        assert self.gives and self.gives != "approval"
        artifacts.require_name_fits(tx, self.save_as or f"{job}.{self.name}", self.gives)


def ending(result: Result, *warnings: str) -> tuple[RunState, str | None]:
    """The state and the message with which a step ends after this result."""
    message = "; ".join([*result.warnings, *warnings])
    return ("with_warnings", message) if message else ("succeeded", None)
