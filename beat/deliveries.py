"""Sending the notifications that are due. Beat does this, so that it can also report that no worker is running."""

import logging
import threading
import time
from queue import Empty, SimpleQueue

import psycopg

from registry.db.database import Database
from registry.db.errors import loggable
from registry.errors import RowmillError, Unreachable
from registry.notifications import events, outbox
from registry.state import console, copies, failures

log = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 3
# A server that answers a byte at a time passes no timeout. Its attempt's claim is left to run out after this long.
_MAX_ATTEMPT_SECONDS = 300


class Deliveries:
    """Each attempt has a thread of its own, so a recipient that hangs delays no other."""

    def __init__(self, db: Database) -> None:
        self._db = db
        # The claimed messages by their id and attempt, each with the time at which the attempt began.
        self._sending: dict[tuple[int, int], tuple[outbox.Stored, float]] = {}
        self._results: SimpleQueue[tuple[outbox.Stored, RowmillError | None]] = SimpleQueue()
        self._unstored: list[tuple[outbox.Stored, RowmillError | None]] = []
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="deliveries", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        settings = self._db.settings
        pause = min(settings.notify_seconds / 2, settings.lease_seconds / _RENEWALS_PER_LEASE)
        while not self._stopping.is_set():
            try:
                self.step()
            except (psycopg.Error, RowmillError) as error:
                log.debug("deliveries failed", extra={"error": loggable(error)})
            except Exception:
                log.exception("deliveries failed")
            try:
                self._unstored.append(self._results.get(timeout=pause))
            except Empty:
                continue

    def step(self) -> None:
        """Store the results of attempts, renew the claims of the others, and start the attempts that are due."""
        settings, oldest = self._db.settings, time.monotonic() - _MAX_ATTEMPT_SECONDS
        with self._db.transaction() as tx:
            if copies.is_new(tx):
                return
            outbox.renew(tx, settings, [message for message, began in self._sending.values() if began > oldest])
            for message, error in self._unstored:
                if error:
                    outbox.note_failure(tx, settings, message, error)
                else:
                    outbox.note_delivered(tx, message)
            due = outbox.claim_due(tx, settings)
            console_url = console.url(tx, settings) if due else ""
        for message, _ in self._unstored:
            del self._sending[message.id, message.attempts]
        self._unstored = []
        for message in due:
            self._sending[message.id, message.attempts] = message, time.monotonic()
            threading.Thread(target=self._attempt, args=(message, console_url), name="delivery", daemon=True).start()

    def _attempt(self, message: outbox.Stored, console_url: str) -> None:
        fields, failure = {"recipient": message.recipient, "notification": message.id}, None
        try:
            # Imported here, so that a beat with nothing to send does without the HTTP and mail libraries.
            from registry.notifications.sending import send

            send(
                self._db.settings,
                message.recipient,
                events.message_of(message.events, console_url),
                message.message_id.hex,
            )
            log.info("notification delivered", extra=fields)
        except RowmillError as error:
            failure = error
            log.warning("notification not delivered", extra=fields | {"error": str(error)})
        except Exception as error:
            failure = Unreachable(failures.describe(error))
            log.exception("notification not delivered", extra=fields)
        self._results.put((message, failure))
