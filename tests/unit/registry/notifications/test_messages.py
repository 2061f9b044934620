"""Messages fit what Slack and Teams accept, and their text stays text."""

import json
import random
from datetime import UTC, datetime
from email import message_from_bytes, policy

import pytest

from registry.db.statements import as_json
from registry.errors import Invalid
from registry.notifications import mail
from registry.notifications.events import Event, Message, Section, message_of
from registry.notifications.payloads import PAYLOADS
from registry.settings.model import Settings
from registry.settings.notifications import Smtp

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MARKUP = "<!channel> <https://evil.example|click> *bold* [a](https://evil.example) & {{DATE(2030-01-01T00:00:00Z)}}"


def event(name, cause="the provider fails", type_="trouble.started", summary="is paused"):
    return Event(type_, name, "paused", summary, cause, "Wait.", f"http://console/pipelines/{name}/runtime", NOW)


def payload(format_, message):
    return json.loads(as_json(PAYLOADS[format_](message)))


def test_one_event_gives_its_cause_its_fix_and_its_link():
    message = message_of([event("tickets")], "http://console")
    assert message.title == "tickets is paused"
    assert message.body == "Cause: the provider fails\nFix: Wait.\n\nhttp://console/pipelines/tickets/runtime"


def test_many_pipelines_share_a_section_and_only_the_latest_event_of_each_counts():
    events = [*(event(f"p{n}") for n in range(500)), event("p0", type_="trouble.ended", summary="has recovered")]
    message = message_of(events, "http://console")
    assert message.title == "Rowmill: 499 pipelines in trouble, 1 pipeline no longer in trouble"
    assert [section.heading for section in message.sections] == [
        "Each of p1, p2, p3, p4, p5, p6, p7, p8 and 491 more is paused",
        "p0 has recovered",
    ]
    assert len(payload("standard", message)["events"]) == 501


@pytest.mark.parametrize("seed", range(5))
def test_any_message_is_within_the_limits_of_slack_and_teams(seed):
    chance = random.Random(seed)
    causes = ["".join(chance.choices("a&<é😀\n", k=chance.choice([10, 5000]))) for _ in range(10)]
    events = [event(f"{n}".ljust(100, "x"), chance.choice(causes)) for n in range(chance.choice([1, 30, 500]))]
    message = message_of(events, "http://console")
    blocks = payload("slack", message)["blocks"]
    assert len(blocks) <= 50
    assert all(1 <= len(block["text"]["text"]) <= 3000 for block in blocks)
    assert len(as_json(PAYLOADS["teams"](message)).encode()) < 28_000


def test_text_is_never_markup_in_slack():
    message = Message(MARKUP, [Section(MARKUP, [MARKUP])], "http://console/runs/1")
    slack = payload("slack", message)
    *texts, link = (block["text"] for block in slack["blocks"])
    assert {text["type"] for text in texts} == {"plain_text"}
    assert (link["text"], slack["mrkdwn"]) == ("<http://console/runs/1|Open in Rowmill>", False)
    for text in slack["text"], payload("standard", message)["text"], *(text["text"] for text in texts):
        assert "&lt;!channel&gt;" in text
        assert not {"<", ">"} & set(text)


def test_text_is_never_markup_in_teams():
    teams = payload("teams", Message(MARKUP, [Section(MARKUP, [MARKUP])], "http://console/runs/1"))
    (attachment,) = teams["attachments"]
    card = attachment["content"]
    assert (teams["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert {(block["type"], run["type"]) for block in card["body"] for run in block["inlines"]} == {
        ("RichTextBlock", "TextRun")
    }
    assert "{{DATE(" not in json.dumps(card)
    assert card["actions"][0]["url"] == "http://console/runs/1"


@pytest.mark.parametrize(
    "subject", ["a\r\nBcc: x@example.org", "a\u2028Bcc: x@example.org", "=?utf-8?q?a=0D=0ABcc:_x@example.org?=", "é\0"]
)
def test_a_subject_adds_no_header(subject):
    server = Smtp(host="mail", sender="rowmill@example.org", recipients=[])
    sent = mail.compose(server, ["ops@example.org"], subject, "é", "id").as_bytes()
    received = message_from_bytes(sent, policy=policy.default)
    assert (received["Bcc"], received.get_content().strip(), sent.isascii()) == (None, "é", True)
    assert received["Subject"].isprintable()


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"notify": ["opps"], "endpoints": {"ops": {"url_env": "A"}}}, r"notify\[0\]: .* did you mean 'ops'"),
        ({"notify": "ann@example.org"}, r"email needs \[smtp\]"),
        ({"endpoints": {"ops": {"format": "slack"}}}, "needs either url, or url_env"),
        ({"endpoints": {"ops": {"url_env": "https://hooks.example.org/secret"}}}, "url_env: (?!.*secret)"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, problem):
    with pytest.raises(Invalid, match=problem):
        Settings.parse(settings)
