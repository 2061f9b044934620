"""Run another job, and optionally wait for it and take the rows of one of its steps."""

from typing import Self

from pydantic import Field, model_validator

from registry.db.database import Transaction
from registry.declarations.texts import Name
from registry.declarations.workflows import Word
from registry.errors import RowmillError, suggest
from registry.kinds.job.context import StepContext
from registry.kinds.job.replays import Replay
from registry.kinds.job.step import Step
from registry.runs import steps
from registry.runs.leased_run import Snooze
from registry.runs.runs import checked_values
from registry.runs.states import RunState
from registry.settings.model import Settings
from registry.state import pipelines


class RunJob(Step):
    job: Name
    wait: bool = True
    values: dict[Word, str] = Field(default_factory=dict)
    result: Word | None = None

    @model_validator(mode="after")
    def _waits_for_its_result(self) -> Self:
        if self.result and not self.wait:
            raise ValueError("has a result only if it waits")
        return self

    def output_names(self) -> list[str]:
        return [self.name] if self.result else []

    def starts(self) -> str:
        return self.job

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        child = pipelines.named(tx, self.job)
        if child.kind != "job":
            raise RowmillError(f"{self.job} is no job; run it with type: pipeline")
        declared = pipelines.version(tx, child, child.generation or child.working_generation)
        checked_values(self.job, declared.get("parameters", {}), self.values)
        if self.result and self.result not in (names := [step["name"] for step in declared.get("steps", ())]):
            raise RowmillError(f"{self.job} has no step {self.result!r}{suggest(self.result, names)}")

    def run(self, context: StepContext) -> Snooze | None:
        replay = Replay(context, self.name, context.load_memory(self.job, self.result))
        if self.result:
            context.note["needs"] = replay.needs_from_child(self.result)
        run = context.child(self.job, self.values)
        if self.wait and not run.finished_at:
            return context.poll_later()
        with context.db.transaction() as tx:
            result = steps.of_run(tx, run.id).get(self.result or "")
        state: RunState = "with_warnings" if run.state == "with_warnings" or replay.warning else "succeeded"
        context.done(
            state="gated" if run.state == "gated" else state,
            message=replay.warning or run.message,
            data=result.data if result else None,
            memory=replay.to_remember(),
        )
        return None
