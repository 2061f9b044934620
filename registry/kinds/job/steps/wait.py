"""Wait, holding no worker."""

from registry.declarations.texts import Duration
from registry.kinds.job.steps.context import Turn
from registry.kinds.job.steps.step import Step
from registry.languages.durations import parse_duration
from registry.runs.leased_run import Later


class Wait(Step):
    duration: Duration

    def run(self, turn: Turn) -> Later | None:
        left = parse_duration(self.duration).total_seconds() - (turn.states[self.name].seconds or 0)
        if left > 0:
            return Later(left)
        turn.done()
        return None
