"""End the run here, well or as a failure. With an input, only if those rows come, as those of a branch's path do."""

from typing import ClassVar, Literal

from registry.steps.step import InputStep
from registry.steps.turn import Turn


class Stop(InputStep):
    outcome: Literal["succeeded", "failed"] = "succeeded"
    message: str = "stopped"

    only_tells: ClassVar = True

    def run(self, turn: Turn) -> None:
        turn.done(state=self.outcome, message=turn.fill(self.message), stops=True)
