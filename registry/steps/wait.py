"""Wait, holding no worker."""

from registry.declarations.durations import parse_duration
from registry.declarations.texts import Duration
from registry.steps.step import Step
from registry.steps.turn import Turn
from registry.workflows.tenure import Later


class Wait(Step):
    duration: Duration

    def run(self, turn: Turn) -> Later | None:
        left = parse_duration(self.duration).total_seconds() - (turn.states[self.name].seconds or 0)
        if left > 0:
            return Later(left)
        turn.done()
        return None
