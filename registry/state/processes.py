"""The processes of the fleet, each of which reports a heartbeat."""

import logging
import os
import socket
import sys
from datetime import datetime, timedelta
from typing import Literal
from uuid import UUID, uuid4

from msgspec import Struct, field, structs

from registry.db.database import Transaction
from registry.db.errors import READ_ONLY_MESSAGE
from registry.db.expiry import delete_expired
from registry.db.schema import SCHEMA_VERSION
from registry.errors import Unreachable
from registry.settings.model import Queue, Settings

log = logging.getLogger(__name__)

ProcessRole = Literal["worker", "beat"]

HEARTBEATS_PER_LEASE = 5


class Process(Struct, frozen=True):
    """A process as its last heartbeat described it."""

    id: str
    role: ProcessRole
    host: str
    pid: int
    environment: str
    schema_version: str
    # What keeps the process from making progress, if anything.
    trouble: str | None
    seen_at: datetime
    alive: bool
    # The queues from which a worker takes work.
    queues: list[Queue] = field(default_factory=lambda: ["default"])


class ThisProcess:
    """The current process as a member of the fleet."""

    def __init__(self, role: ProcessRole, settings: Settings) -> None:
        self.id = uuid4().hex[:12]
        self.role = role
        self._settings = settings
        self._installation_id: UUID | None = None

    def report(self, tx: Transaction, trouble: str | None) -> None:
        """Write a heartbeat. If the database has been replaced by a copy, restart the process."""
        installation_id = tx.value(
            """
            INSERT INTO rowmill.processes
            VALUES (%(id)s, %(role)s, %(host)s, %(pid)s, %(environment)s, %(schema)s, %(trouble)s,
                    now(), now() + make_interval(secs => %(seconds)s), %(queues)s)
            ON CONFLICT (id) DO UPDATE SET trouble = excluded.trouble, seen_at = now(), expires_at = excluded.expires_at
            RETURNING rowmill.installation_id()
            """,
            id=self.id,
            role=self.role,
            host=socket.gethostname(),
            pid=os.getpid(),
            environment=self._settings.environment,
            schema=SCHEMA_VERSION,
            trouble=trouble,
            queues=self._settings.queues if self.role == "worker" else [],
            seconds=self._settings.lease_seconds,
        )
        self._installation_id = self._installation_id or installation_id
        if installation_id not in (None, self._installation_id):
            # Its keys in Redis, its leases and its cached plans all belong to the database that was here before.
            log.warning("the database has been replaced by a copy; starting again")
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    def leave(self, tx: Transaction) -> None:
        """Expire the heartbeat. Its row stays for a while, so that the time of a beat's last tick is still known."""
        tx.run("UPDATE rowmill.processes SET expires_at = now() WHERE id = %(id)s", id=self.id)


def processes(tx: Transaction) -> list[Process]:
    """List the processes. None of them can report that PostgreSQL is read-only, so that is filled in here."""
    reported = tx.all(Process, "SELECT *, expires_at > now() AS alive FROM rowmill.processes ORDER BY role, host, pid")
    if is_read_only(tx):
        return [structs.replace(process, trouble=READ_ONLY_MESSAGE) for process in reported]
    return reported


def expire(tx: Transaction) -> int:
    """Delete the heartbeats of processes that have ended. A beat's is kept for a week, to show its last tick."""
    condition = "role = 'worker' OR seen_at < now() - interval '7 days'"
    return delete_expired(tx, "processes", "expires_at", timedelta(hours=1), condition)


def is_read_only(tx: Transaction) -> bool:
    return bool(tx.value("SELECT pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean"))


def require_writable(tx: Transaction) -> None:
    if is_read_only(tx):
        raise Unreachable(READ_ONLY_MESSAGE)


def on_this_host(tx: Transaction, role: ProcessRole) -> list[Process]:
    return [p for p in processes(tx) if p.alive and p.role == role and p.host == socket.gethostname()]
