"""End the run here, as a success or a failure. With an input, such as a branch's path, only if it gives rows."""

from typing import ClassVar, Literal

from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep


class Stop(InputStep):
    outcome: Literal["succeeded", "failed"] = "succeeded"
    message: str = "stopped"

    only_reports: ClassVar = True
    ends_run: ClassVar = True

    def run(self, context: StepContext) -> None:
        context.done(state=self.outcome, message=context.fill(self.message), stops=True)
