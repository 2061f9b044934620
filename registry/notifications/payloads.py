"""The JSON that each format of endpoint takes. In none of them can a message's text become markup or a mention."""

import html
import re
from collections.abc import Callable
from typing import Any

from registry.notifications.events import Message
from registry.settings.notifications import EndpointFormat

Payload = dict[str, Any]

# Slack refuses a text object of more than 3,000 characters. Teams takes 28 KB in all.
_MAX_CHARACTERS = 2900


def _standard(message: Message) -> Payload:
    """Slack and the servers that imitate it show `text` and ignore the rest, so the text is escaped for them."""
    return message.fields | {"text": _for_slack(f"{message.title}\n{message.body}")}


def _slack(message: Message) -> Payload:
    def plain(text: str) -> Payload:
        return {"type": "section", "text": {"type": "plain_text", "text": _for_slack(text), "emoji": False}}

    paragraphs = ["\n".join(filter(None, [section.heading, *section.lines])) for section in message.sections]
    # A button would need an app that answers its clicks.
    link = {"type": "mrkdwn", "text": f"<{_for_slack(message.url)}|Open in Rowmill>", "verbatim": True}
    return {
        # Beside blocks, this is shown only in alerts and to screen readers.
        "text": _for_slack(f"{message.title}\n{message.body}"),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [*map(plain, filter(None, [message.title, *paragraphs])), {"type": "section", "text": link}],
    }


def _for_slack(text: str) -> str:
    """Escape &, < and >, which are the only characters that Slack decodes, and cut the text between two of them."""
    escaped = html.escape(text, quote=False)
    return escaped if len(escaped) <= _MAX_CHARACTERS else re.sub(r"&\w*$", "", escaped[:_MAX_CHARACTERS]) + "…"


def _teams(message: Message) -> Payload:
    def plain(text: str, **style: str) -> Payload:
        # A TextBlock would be read as Markdown. A TextRun is not, and only fills in {{DATE(…)}} and {{TIME(…)}}.
        text = re.sub(r"\{\{(?=DATE\(|TIME\()", "{{ ", text[:_MAX_CHARACTERS])
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    body = [plain(message.title, weight="Bolder", size="Medium")]
    for section in message.sections:
        if section.heading:
            body.append(plain(section.heading, weight="Bolder"))
        body += map(plain, section.lines)
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": body,
        "actions": [{"type": "Action.OpenUrl", "title": "Open in Rowmill", "url": message.url}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


PAYLOADS: dict[EndpointFormat, Callable[[Message], Payload]] = {"standard": _standard, "slack": _slack, "teams": _teams}
