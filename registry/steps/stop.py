"""End the run here, well or as a failure."""

from typing import Literal

from registry.errors import Location
from registry.steps.step import Rows, Step
from registry.steps.turn import Turn


class Stop(Step):
    outcome: Literal["succeeded", "failed"] = "succeeded"
    message: str = "stopped"
    # It fires only if these rows come, as those of a branch's path do.
    input: Rows | None = None

    def takes(self) -> dict[Location, str]:
        return {("input",): self.input} if self.input else {}

    def run(self, turn: Turn) -> None:
        turn.done(state=self.outcome, message=turn.fill(self.message), stops=True)
