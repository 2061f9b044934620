"""Send the run's status to one of the operator's endpoints, in that endpoint's format."""

from typing import ClassVar

from registry.db.database import Transaction
from registry.kinds.job.context import StepContext
from registry.kinds.job.outline import When
from registry.kinds.job.step import Step
from registry.notifications.events import Message, Section
from registry.runs import runs
from registry.settings.model import Settings

_VERBS = {"failed": "has failed", "gated": "was gated", "succeeded": "has succeeded"}


class Webhook(Step):
    endpoint: str
    message: str | None = None

    runs_when: ClassVar[When] = "failed"
    only_reports: ClassVar = True

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        settings.endpoint(self.endpoint)

    def run(self, context: StepContext) -> None:
        from registry.notifications import webhooks

        status = webhooks.post(context.settings, self.endpoint, self._message(context), context.receipt)
        context.log(f"HTTP {status}")
        context.done()

    def _message(self, context: StepContext) -> Message:
        run, status, url = context.run, str(context.values["run.status"]), str(context.values["run.url"])
        # A step's own message may quote a row, so it is not sent.
        with context.db.transaction() as tx:
            error = runs.safe_error(tx, run.id)
        steps = {
            name: state.state for name, state in context.states.items() if state.state not in ("queued", "running")
        }
        text = self.message and context.fill(self.message)
        fields = {"job": run.pipeline, "run": run.id, "status": status, "url": url}
        lines = [line for line in (text, error and f"Error: {error}") if line]
        return Message(
            f"Run {run.id} of {run.pipeline} {_VERBS[status]}",
            [Section(None, lines)],
            url,
            {**fields, "message": text, "error": error, "steps": steps},
        )
