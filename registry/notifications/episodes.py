"""Deciding when people are told of a pipeline's trouble, and remembering that in `rowmill.episodes`.

An episode lasts from the start of a trouble until the pipeline has been well for a while. That while grows each time
the trouble returns, so a pipeline that flaps soon stays within one episode, and causes no more messages.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct, field, structs

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.notifications.events import Event, Trouble

sql = Statements(__file__)

# How long a pipeline must be well to end its first episode, its second and so on, in units of `notify_seconds`. By
# default that is 5 s, 1 min, 4 min, 16 min and 1 h. The count starts again after twice the longest of them.
_WELL_FOR = (1, 12, 48, 192, 720)
_FORGET_AFTER = 2 * _WELL_FOR[-1]

DELETED, DISABLED = "was deleted", "was disabled"


class Episode(Struct, frozen=True):
    """A pipeline's current or latest episode."""

    pipeline_id: int
    name: str
    trouble: Trouble
    # When this kind of trouble began.
    since: datetime
    well_since: datetime | None = None
    # The kinds of trouble that have been reported, and to whom. Both are empty once the end has been reported.
    told_kinds: list[str] = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    # How many episodes have ended lately.
    repeats: int = 0


class Observation(NamedTuple):
    """A pipeline as one check found it."""

    pipeline_id: int
    name: str
    recipients: Sequence[str]
    trouble: Trouble | None
    # If it has no trouble only because it no longer runs, such as "was disabled".
    fate: str | None = None


class Check(NamedTuple):
    now: datetime
    # When this process began to check without a break. Nothing is known of the time before.
    checking_since: datetime
    notify_seconds: float
    console_url: str


class Step(NamedTuple):
    """What follows from an observation: the episode to store, if any, and perhaps an event for some recipients."""

    episode: Episode | None
    event: Event | None = None
    recipients: Sequence[str] = ()


def advance(episode: Episode | None, seen: Observation, check: Check) -> Step:
    if not seen.recipients:
        return Step(None)
    if seen.trouble:
        return _in_trouble(episode, seen, seen.trouble, check)
    return _well(episode, seen, check) if episode else Step(None)


def _in_trouble(episode: Episode | None, seen: Observation, trouble: Trouble, check: Check) -> Step:
    episode = episode or Episode(seen.pipeline_id, seen.name, trouble, check.now)
    if episode.well_since or episode.trouble.kind != trouble.kind:
        episode = structs.replace(episode, since=check.now, well_since=None, trouble=trouble)
    if check.now - max(episode.since, check.checking_since) < timedelta(seconds=trouble.grace_seconds):
        return Step(episode)

    is_news = trouble.kind not in episode.told_kinds
    untold = [recipient for recipient in seen.recipients if is_news or recipient not in episode.told]
    kinds = [*episode.told_kinds, trouble.kind] if is_news else episode.told_kinds
    episode = structs.replace(episode, told_kinds=kinds, told=list(seen.recipients))
    if not untold:
        return Step(episode)
    fix = trouble.fix
    if episode.repeats:
        wait = _spoken(_well_for(episode, check))
        fix += f" It has been in trouble before, so it must be well for {wait} to count as recovered."
    url = check.console_url + trouble.page
    event = Event("trouble.started", seen.name, trouble.kind, trouble.summary, trouble.cause, fix, url, check.now)
    return Step(structs.replace(episode, trouble=trouble), event, untold)


def _well(episode: Episode, seen: Observation, check: Check) -> Step:
    well_since = episode.well_since or check.now
    episode, well_for = structs.replace(episode, well_since=well_since), check.now - well_since
    if not episode.told:
        is_recent = episode.repeats and well_for < timedelta(seconds=_FORGET_AFTER * check.notify_seconds)
        return Step(episode if is_recent else None)
    if well_for < _well_for(episode, check):
        return Step(episode)

    trouble = episode.trouble
    page = "/" if seen.fate == DELETED else runtime_page(seen.name)
    summary, url = seen.fate or "has recovered", check.console_url + page
    event = Event("trouble.ended", seen.name, trouble.kind, summary, trouble.cause, None, url, well_since)
    ended = structs.replace(episode, told_kinds=[], told=[], repeats=episode.repeats + 1)
    return Step(ended, event, [recipient for recipient in episode.told if recipient in seen.recipients])


def runtime_page(name: str) -> str:
    return f"/pipelines/{name}/runtime"


def _well_for(episode: Episode, check: Check) -> timedelta:
    return timedelta(seconds=check.notify_seconds * _WELL_FOR[min(episode.repeats, len(_WELL_FOR) - 1)])


def _spoken(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    return f"{seconds / 60:,.0f} min" if seconds >= 60 else f"{seconds:.0f} s"


def try_lock(tx: Transaction) -> bool:
    """Take the right to advance episodes until the transaction ends. Returns False if another beat has it."""
    return bool(tx.value(sql("try_lock")))


def every(tx: Transaction) -> dict[int, Episode]:
    return {episode.pipeline_id: episode for episode in tx.all(Episode, sql("every"))}


def store(tx: Transaction, changed: dict[int, Episode | None]) -> None:
    """Replace the episodes of these pipelines. None removes an episode."""
    if changed:
        tx.run(sql("remove"), ids=list(changed))
        tx.run(sql("add"), episodes=as_json([episode for episode in changed.values() if episode]))
