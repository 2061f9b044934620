"""Sending email through the operator's mail server."""

import re
import smtplib
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial
from typing import NamedTuple

from registry.errors import Deferred, SafeError, Unreachable
from registry.settings import network
from registry.settings.notifications import Smtp

_TIMEOUT_SECONDS = 30
_MAX_SUBJECT_CHARACTERS = 500


class Refusal(NamedTuple):
    """A mail server's answer to one recipient that it did not accept."""

    code: int
    reply: bytes | str

    @property
    def is_temporary(self) -> bool:
        """Whether the server asks for the message again later, as one that greylists does."""
        return self.code < 500

    def error(self, server: Smtp) -> SafeError:
        words = self.reply.decode(errors="replace") if isinstance(self.reply, bytes) else self.reply
        # A server may repeat what it was sent, so its words do not go on into a notification.
        message, quote = f"the mail server {server.host} answers {self.code}", " ".join(words.split())[:200]
        return Deferred(message, quote) if self.is_temporary else SafeError(message, quote)


def compose(server: Smtp, to: Sequence[str], subject: str, body: str, message_id: str) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = server.sender, ", ".join(to), _header_text(subject)
    # If a process dies just after sending, the second copy has the same id, and mail programs show only one.
    message["Message-ID"], message["Date"] = f"<{message_id}@rowmill.invalid>", formatdate()
    message["Auto-Submitted"] = "auto-generated"
    # Not every server takes 8-bit text.
    message.set_content(body, cte=None if body.isascii() else "quoted-printable")
    return message


def _header_text(text: str) -> str:
    """Put a text on one line. An encoded word is broken up, because it would be decoded, perhaps to a line break."""
    one_line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
    return one_line[:_MAX_SUBJECT_CHARACTERS].replace("=?", "= ?")


def send(server: Smtp, message: EmailMessage, to: Sequence[str]) -> dict[str, Refusal]:
    """Send the message to these recipients, and return those whom the server refused, which may be all of them.

    Raises Deferred or Unreachable if the fault may pass, and otherwise RowmillError.
    """
    refused: Mapping[str, tuple[int, bytes]]
    with _session(server) as session:
        try:
            refused = session.send_message(message, to_addrs=to)
        except smtplib.SMTPRecipientsRefused as error:
            # After a 421 the connection is closed, and nobody has the message, whatever was answered for them before.
            refused = dict.fromkeys(to, list(error.recipients.values())[-1]) | error.recipients
    return {address: Refusal(*reply) for address, reply in refused.items()}


@contextmanager
def _session(server: Smtp) -> Iterator[smtplib.SMTP]:
    subject = f"the mail server {server.host}"
    connect = (
        partial(smtplib.SMTP_SSL, context=ssl.create_default_context()) if server.security == "tls" else smtplib.SMTP
    )
    try:
        with closing(connect(server.host, server.port, timeout=_TIMEOUT_SECONDS)) as session:
            if server.security == "starttls":
                session.starttls(context=ssl.create_default_context())
            if server.user:
                session.login(server.user, server.password)
            yield session
            with suppress(OSError):
                session.quit()
    except smtplib.SMTPResponseException as error:
        if isinstance(error, smtplib.SMTPAuthenticationError) and error.smtp_code >= 500:
            raise SafeError(f"{subject} refuses the login; check user and password_env under [smtp]") from None
        raise Refusal(error.smtp_code, error.smtp_error).error(server) from None
    except smtplib.SMTPNotSupportedError as error:
        raise SafeError(f"{subject}: {str(error).rstrip('.')}; check security and user under [smtp]") from None
    except ssl.SSLError as error:
        problem = network.setup_problem(str(error)) or "TLS fails; check port and security under [smtp]"
        raise SafeError(f"{subject}: {problem}") from None
    except UnicodeError:
        raise SafeError(f"{subject}: its name, the user or the password is not valid ASCII") from None
    except OSError as error:
        raise Unreachable(f"{subject} cannot be reached: {error.strerror or type(error).__name__}") from None
