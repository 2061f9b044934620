"""Wait for a duration, without occupying a worker."""

from registry.declarations.texts import Duration
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Step
from registry.languages.durations import parse_duration
from registry.runs.leased_run import Snooze


class WaitStep(Step):
    duration: Duration

    def run(self, context: StepContext) -> Snooze | None:
        left = parse_duration(self.duration).total_seconds() - (context.states[self.name].seconds or 0)
        if left > 0:
            return Snooze(left)
        context.done()
        return None
