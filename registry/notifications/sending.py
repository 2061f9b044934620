"""Sending a notification to one recipient: an endpoint, or an email address."""

from registry.notifications import mail, webhooks
from registry.notifications.events import Message
from registry.settings.model import Settings
from registry.settings.notifications import is_email_address


def send(settings: Settings, recipient: str, message: Message, message_id: str) -> None:
    """Make one attempt. Raises RowmillError."""
    if not is_email_address(recipient):
        webhooks.post(settings, recipient, message, message_id)
        return
    server = settings.mail_server([recipient])
    email = mail.compose(server, [recipient], message.title, message.body, message_id)
    if refusal := mail.send(server, email, [recipient]).get(recipient):
        raise refusal.error(server)
