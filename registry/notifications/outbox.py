"""The messages that wait to be sent, and what became of the others, in `rowmill.notifications`.

A recipient's new events are added to its one message that has not been tried yet. Its messages are sent in order, and
further apart the more it has had lately, so an outage that stops hundreds of pipelines causes a few messages.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Literal
from uuid import UUID

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements, as_json, storable
from registry.errors import Deferred, Unreachable
from registry.notifications.events import Event
from registry.settings.model import Settings

sql = Statements(__file__)

State = Literal["waiting", "delivered", "failed"]

# In units of `notify_seconds`. The gap before a message doubles with each message in the window, up to a limit. By
# default the window is 15 minutes, and the longest gap, also between two attempts, is 5 minutes.
_WINDOW, _LONGEST_GAP = 180, 60
# How long a message is tried, in the same units. By default that is a day, or an hour if it was refused outright.
_TRY_FOR, _TRY_REFUSED_FOR = 17_280, 720
_MAX_ERROR_CHARACTERS = 500


class Stored(Struct, frozen=True):
    id: int
    # The same for every attempt, so that a recipient can recognize a second copy.
    message_id: UUID
    recipient: str
    events: list[Event]
    is_test: bool
    state: State
    attempts: int
    error: str | None
    created_at: datetime
    send_at: datetime
    finished_at: datetime | None


def add(tx: Transaction, recipient: str, events: Sequence[Event]) -> None:
    tx.run(sql("add"), recipient=recipient, events=as_json(events))


def add_test(tx: Transaction, recipient: str, event: Event) -> int:
    """Add a message that waits for no other, and is tried once. Returns its id."""
    notification_id: int = tx.value(sql("add_test"), recipient=recipient, events=as_json([event]))
    return notification_id


def claim_due(tx: Transaction, settings: Settings) -> list[Stored]:
    """Claim the messages that are due, for `lease_seconds`. One whose claim runs out is due again."""
    unit = settings.notify_seconds
    return tx.all(
        Stored, sql("claim_due"), lease=settings.lease_seconds, unit=unit, window=_WINDOW, longest=_LONGEST_GAP
    )


def renew(tx: Transaction, settings: Settings, claimed: Collection[Stored]) -> None:
    for message in claimed:
        tx.run(sql("renew"), id=message.id, attempts=message.attempts, lease=settings.lease_seconds)


def note_delivered(tx: Transaction, claimed: Stored) -> None:
    tx.run(sql("note_delivered"), id=claimed.id)


def note_failure(tx: Transaction, settings: Settings, claimed: Stored, error: Exception) -> None:
    """Schedule the next attempt, or give up. A refusal is retried too, since an operator may be fixing its cause."""
    unit = settings.notify_seconds
    wait = unit * min(2 ** min(claimed.attempts - 1, 20), _LONGEST_GAP)
    if isinstance(error, Deferred):
        wait = max(wait, min(error.seconds, unit * _TRY_REFUSED_FOR))
    try_for = 0 if claimed.is_test else unit * (_TRY_FOR if isinstance(error, Unreachable) else _TRY_REFUSED_FOR)
    text = storable(str(error), _MAX_ERROR_CHARACTERS)
    tx.run(sql("note_failure"), id=claimed.id, attempts=claimed.attempts, error=text, wait=wait, try_for=try_for)


def give_up(tx: Transaction, ids: Sequence[int], error: str) -> None:
    """Fail those of the messages that are still waiting."""
    tx.run(sql("give_up"), ids=ids, error=error)


def by_ids(tx: Transaction, ids: Sequence[int]) -> list[Stored]:
    return tx.all(Stored, sql("by_ids"), ids=ids)


def recent(tx: Transaction, *, only_failed: bool, before: int, limit: int) -> list[Stored]:
    return tx.all(Stored, sql("recent"), only_failed=only_failed, before=before, limit=limit)


def failing(tx: Transaction) -> dict[str, str]:
    """Return the error of each recipient whose latest attempt failed."""
    return dict(tx.tuples(sql("failing")))


def expire(tx: Transaction, age: timedelta) -> int:
    return delete_expired(tx, "notifications", "created_at", age)
