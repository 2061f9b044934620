"""Send an email to recipients that the operator has listed, optionally with a query's rows attached."""

from tempfile import TemporaryFile
from typing import Annotated, ClassVar

from pydantic import Field

from registry.db.database import Transaction
from registry.errors import Deferred, SafeError, counted
from registry.files import writing
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, Query
from registry.notifications import mail
from registry.runs.leased_run import Snooze
from registry.settings.model import Settings
from registry.values import Listed

MAX_ATTACHED_ROWS, MAX_ATTACHED_BYTES = 50_000, 5_000_000
# In units of `retry_seconds`. Greylisting lasts for minutes, so by default an email is tried every 32 s for 20 minutes.
_DEFERRED_FOR, _MAX_DOUBLINGS = 600, 4


class Email(InputStep):
    to: Annotated[list[str], Listed, Field(min_length=1)]
    subject: str = "{{ job.name }} {{ run.status }}"
    body: str = "{{ job.name }} {{ run.status }} after {{ run.duration }}.\n{{ run.url }}"
    attach: Query | None = None

    only_reports: ClassVar = True

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        settings.mail_server(self.to)

    def run(self, context: StepContext) -> Snooze | None:
        server = context.settings.mail_server(self.to)
        message = mail.compose(server, self.to, context.fill(self.subject), context.fill(self.body), context.receipt)
        if self.attach:
            message.add_attachment(
                self._attachment(context, self.attach),
                "text",
                "csv",
                filename=f"{self.name}.csv",
                params={"charset": "utf-8"},
            )
        reached: list[str] = context.note.get("reached", [])
        unreached = [address for address in self.to if address not in reached]
        try:
            errors = {to: refusal.error(server) for to, refusal in mail.send(server, message, unreached).items()}
        except Deferred as error:
            errors = dict.fromkeys(unreached, error)
        if accepted := [address for address in unreached if address not in errors]:
            context.log(f"sent to {counted(len(accepted), 'recipient')}")
        context.note["reached"] = reached + accepted

        deferral = next((error for error in errors.values() if isinstance(error, Deferred)), None)
        if deferral and (wait := self._next_wait(context)):
            context.log(str(deferral))
            context.checkpoint()
            return Snooze(wait, is_retry=True)
        if not context.note["reached"]:
            refusal = next(iter(errors.values()))
            context.done(state="failed", message=str(refusal), safe_message=refusal.safe_message)
        elif errors:
            context.done(state="with_warnings", message=f"the server refused {', '.join(errors)}")
        else:
            context.done()
        # This resets the run's count of retries, so that later steps get theirs.
        return Snooze(0) if context.run.retries else None

    def _next_wait(self, context: StepContext) -> float | None:
        """Return how long to wait for a server that defers the message, or None once it has had long enough."""
        unit = context.settings.retry_seconds
        if (context.states[self.name].seconds or 0) >= unit * _DEFERRED_FOR:
            return None
        return unit * (1 << min(context.run.retries, _MAX_DOUBLINGS))

    def _attachment(self, context: StepContext, query: str) -> bytes:
        inputs = self.data
        with context.querying(query, inputs, MAX_ATTACHED_ROWS + 1) as (space, staged), TemporaryFile() as file:
            writing.write(space.tx, staged.table, staged.columns, "csv", file)
            if staged.rows > MAX_ATTACHED_ROWS or file.tell() > MAX_ATTACHED_BYTES:
                raise SafeError(f"an attachment may have {MAX_ATTACHED_ROWS:,} rows and {MAX_ATTACHED_BYTES:,} bytes")
            file.seek(0)
            return file.read()
