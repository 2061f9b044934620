"""The start and the end of a pipeline's trouble, and the message that reports some of those events."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from registry.errors import counted

# These keep a message about any number of pipelines within the sizes that Slack and Teams accept.
_MAX_SECTIONS, _MAX_NAMES, _MAX_CAUSE_CHARACTERS = 5, 8, 500


class Trouble(Struct, frozen=True):
    """What is wrong with a pipeline. No field may quote a row or a secret."""

    kind: str
    # Completes a sentence that starts with the pipeline's name, such as "is paused".
    summary: str
    cause: str
    fix: str
    # The console's page for it, such as `/runs/7`.
    page: str
    # How long it must last before anybody is told.
    grace_seconds: float = 0


class Event(Struct, frozen=True):
    type: Literal["trouble.started", "trouble.ended", "test"]
    pipeline: str | None
    # The kind of trouble that has started or ended.
    kind: str | None
    summary: str
    cause: str
    fix: str | None
    url: str
    at: datetime


class Section(Struct, frozen=True):
    heading: str | None
    lines: list[str]


class Message(Struct, frozen=True):
    """Plain text. Each format lays it out, and keeps it from being read as markup."""

    title: str
    sections: list[Section]
    url: str
    # The fields that a standard webhook has beside the text.
    fields: dict[str, object] = field(default_factory=dict)

    @property
    def body(self) -> str:
        paragraphs = ["\n".join(filter(None, [section.heading, *section.lines])) for section in self.sections]
        return "\n\n".join(filter(None, [*paragraphs, self.url]))


def message_of(events: Sequence[Event], console_url: str) -> Message:
    """Report each pipeline's latest event. Pipelines with the same news share a section."""
    latest = list({event.pipeline: event for event in events}.values())
    fields: dict[str, object] = {"type": "notification", "timestamp": events[-1].at, "events": events}
    if len(latest) == 1:
        (event,) = latest
        return Message(_headline(latest), [Section(None, _lines(event))], event.url, fields)

    by_news: dict[tuple[str, str, str], list[Event]] = {}
    for event in sorted(latest, key=lambda event: event.type == "trouble.ended"):
        by_news.setdefault((event.type, event.summary, event.cause), []).append(event)
    groups = list(by_news.values())
    sections = [Section(_headline(group), _lines(group[0])) for group in groups[:_MAX_SECTIONS]]
    if others := [event for group in groups[_MAX_SECTIONS:] for event in group]:
        sections.append(Section(f"Also: {_tally(others)}", [_names(others)]))
    return Message(f"Rowmill: {_tally(latest)}", sections, f"{console_url}/", fields)


def titled(events: Sequence[Event]) -> str:
    return message_of(events, "").title


def _headline(events: Sequence[Event]) -> str:
    first = events[0]
    subject = first.pipeline or "Rowmill" if len(events) == 1 else f"Each of {_names(events)}"
    return f"{subject} {first.summary}"


def _names(events: Sequence[Event]) -> str:
    names = ", ".join(str(event.pipeline) for event in events[:_MAX_NAMES])
    return f"{names} and {len(events) - _MAX_NAMES:,} more" if len(events) > _MAX_NAMES else names


def _tally(events: Sequence[Event]) -> str:
    started = sum(event.type == "trouble.started" for event in events)
    counts = {"in trouble": started, "no longer in trouble": len(events) - started}
    return ", ".join(f"{counted(count, 'pipeline')} {state}" for state, count in counts.items() if count)


def _lines(event: Event) -> list[str]:
    cause = event.cause if len(event.cause) <= _MAX_CAUSE_CHARACTERS else f"{event.cause[:_MAX_CAUSE_CHARACTERS]}…"
    if event.type == "trouble.started":
        return [f"Cause: {cause}", f"Fix: {event.fix}"]
    return [f"The cause was: {cause}" if event.type == "trouble.ended" else cause]
