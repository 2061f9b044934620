"""Sending a test notification, and listing what was sent."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.errors import RowmillError
from registry.notifications import events, outbox
from registry.notifications.events import Event
from registry.operations.arguments import MAX_ID, Id, PageSize
from registry.settings.model import Settings
from registry.state import audit, console, processes
from registry.values import Limits

_POLL_SECONDS = 0.1


class Notification(Struct, frozen=True):
    """One message to one recipient."""

    id: int
    recipient: str
    title: str
    pipelines: list[str]
    state: outbox.State
    attempts: int
    # Why the latest attempt failed.
    error: str | None
    created_at: datetime
    next_attempt_at: datetime | None
    finished_at: datetime | None


def recent(
    db: Database, *, failed: bool = False, limit: PageSize = 100, before: Id | None = None
) -> list[Notification]:
    """List the notifications, the newest first. With `failed`, only those whose latest attempt failed."""
    with db.transaction() as tx:
        return list(map(_public, outbox.recent(tx, only_failed=failed, before=before or MAX_ID, limit=limit)))


def send_test(
    db: Database, actor: str, *, recipient: str | None = None, seconds: Annotated[float, Limits(ge=0, le=60)] = 45
) -> list[Notification]:
    """Send a test message to one recipient, or to all that `notify` names anywhere, and report what became of each.

    Beat sends it, so it is beat's settings, secrets and network that are tested.
    """
    with db.transaction() as tx:
        recipients = [recipient] if recipient else _all_recipients(tx, db.settings)
        if recipient:
            db.settings.require_recipient(recipient)
        if not recipients:
            raise RowmillError('nobody is notified; name a recipient, or add notify = ["NAME"] to rowmill.toml')
        if not any(process.alive and process.role == "beat" for process in processes.processes(tx)):
            raise RowmillError("beat sends notifications, and none is running; start `rowmill beat` or `rowmill up`")
        audit.record(tx, actor, None, "test_notification", recipients=recipients)
        text, url = "This is a test. Nothing is wrong.", f"{console.url(tx, db.settings)}/"
        event = Event("test", None, None, "can reach you", text, None, url, tx.now())
        ids = [outbox.add_test(tx, each, event) for each in recipients]

    deadline = time.monotonic() + seconds
    while True:
        with db.transaction() as tx:
            if time.monotonic() >= deadline:
                outbox.give_up(tx, ids, f"it was not delivered within {seconds:g} s; see beat's log")
            messages = outbox.by_ids(tx, ids)
        if all(message.state != "waiting" for message in messages):
            return list(map(_public, messages))
        time.sleep(_POLL_SECONDS)


def examine(tx: Transaction, settings: Settings) -> Iterator[str]:
    """Yield what `doctor` finds wrong with the recipients."""
    errors = outbox.failing(tx)
    for recipient in _all_recipients(tx, settings):
        try:
            settings.require_recipient(recipient)
        except RowmillError as error:
            yield str(error)
        else:
            if recipient in errors:
                yield f"{recipient} was not reached: {errors[recipient]}; `rowmill notifications test` tries again"


def _all_recipients(tx: Transaction, settings: Settings) -> list[str]:
    return sorted({*settings.notify, *tx.column("SELECT DISTINCT unnest(notify) FROM rowmill.pipelines")})


def _public(message: outbox.Stored) -> Notification:
    return Notification(
        message.id,
        message.recipient,
        events.titled(message.events),
        sorted({event.pipeline for event in message.events if event.pipeline}),
        message.state,
        message.attempts,
        message.error,
        message.created_at,
        message.send_at if message.state == "waiting" else None,
        message.finished_at,
    )
