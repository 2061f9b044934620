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
        # A placeholder may stand for a row's value, so notifications get the message as it was written.
        context.done(state=self.outcome, message=context.fill(self.message), safe_message=self.message, stops=True)
