"""Send an email to recipients that the operator has listed, optionally with a query's rows attached."""

import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial
from tempfile import TemporaryFile
from typing import Annotated, ClassVar

from pydantic import Field

from registry.db.database import Transaction
from registry.errors import RowmillError, Unreachable, counted
from registry.files import writing
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import InputStep, Query
from registry.settings.model import Settings, Smtp
from registry.validation import Listed

MAX_ATTACHED_ROWS, MAX_ATTACHED_BYTES = 50_000, 5_000_000
_TIMEOUT_SECONDS = 30


class Email(InputStep):
    to: Annotated[list[str], Listed, Field(min_length=1)]
    subject: str = "{{ job.name }} {{ run.status }}"
    body: str = "{{ job.name }} {{ run.status }} after {{ run.duration }}.\n{{ run.url }}"
    attach: Query | None = None

    only_reports: ClassVar = True

    def _server(self, settings: Settings) -> Smtp:
        if settings.smtp is None:
            raise RowmillError("email needs [smtp] in rowmill.toml")
        allowed = {address.lower() for address in settings.smtp.recipients}
        if unlisted := [address for address in self.to if address.lower() not in allowed]:
            raise RowmillError(f"{unlisted[0]} is not among the recipients under [smtp] in rowmill.toml")
        return settings.smtp

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        self._server(settings)

    def run(self, context: StepContext) -> None:
        server, message = self._server(context.settings), EmailMessage()
        message["From"], message["To"] = server.sender, ", ".join(self.to)
        message["Subject"] = " ".join(context.fill(self.subject).split())
        # If a worker dies just after sending, the second copy has the same id, and mail programs show only one.
        message["Message-ID"], message["Date"] = f"<{context.receipt}@rowmill.invalid>", formatdate()
        message.set_content(context.fill(self.body))
        if self.attach:
            message.add_attachment(
                self._attachment(context, self.attach),
                "text",
                "csv",
                filename=f"{self.name}.csv",
                params={"charset": "utf-8"},
            )
        refused = _send(server, message)
        context.log(f"sent to {counted(len(self.to) - len(refused), 'recipient')}")
        context.done(
            state="with_warnings" if refused else "succeeded",
            message=f"the server refused {', '.join(refused)}" if refused else None,
        )

    def _attachment(self, context: StepContext, query: str) -> bytes:
        inputs = self.data
        with context.querying(query, inputs, MAX_ATTACHED_ROWS + 1) as (space, staged), TemporaryFile() as file:
            writing.write(space.tx, staged.table, staged.columns, "csv", file)
            if staged.rows > MAX_ATTACHED_ROWS or file.tell() > MAX_ATTACHED_BYTES:
                raise RowmillError(
                    f"an attachment may have {MAX_ATTACHED_ROWS:,} rows and {MAX_ATTACHED_BYTES:,} bytes"
                )
            file.seek(0)
            return file.read()


def _send(server: Smtp, message: EmailMessage) -> list[str]:
    """Send the message, and return the recipients that the server refused."""
    connect = (
        partial(smtplib.SMTP_SSL, context=ssl.create_default_context()) if server.security == "tls" else smtplib.SMTP
    )
    try:
        with closing(connect(server.host, server.port, timeout=_TIMEOUT_SECONDS)) as session:
            if server.security == "starttls":
                session.starttls(context=ssl.create_default_context())
            if server.user:
                session.login(server.user, server.password)
            refused = session.send_message(message)
            with suppress(OSError):
                session.quit()
    except OSError as error:
        is_permanent = getattr(error, "smtp_code", 0) >= 500 or isinstance(
            error, smtplib.SMTPRecipientsRefused | smtplib.SMTPNotSupportedError | ssl.SSLError
        )
        raise (RowmillError if is_permanent else Unreachable)(f"the mail server {server.host}: {error}") from None
    return list(refused)
