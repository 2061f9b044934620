"""Ends a process that hangs, so that its supervisor can start another."""

import faulthandler
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf

import psycopg

from registry.db.database import Database
from registry.errors import RowmillError
from registry.settings.model import Settings

log = logging.getLogger(__name__)

# A supervisor names a pipe in this variable. The watchdog writes to it for as long as the process runs.
PROGRESS_PIPE_VARIABLE = "_ROWMILL_PROGRESS_PIPE"
CHECK_SECONDS = 0.5
# A timer ends the process if the watchdog's own thread is this late.
_BACKSTOP_SECONDS = 2


def servers_answer(settings: Settings) -> bool:
    """Whether a process that started now could write to PostgreSQL and Redis."""
    from registry.broker import celery_config  # Short commands import this module, and do without Redis.

    try:
        with Database(settings, must_write=True) as db:
            with db.transaction() as tx:
                tx.run("SELECT")
            celery_config.require_usable(db)
    except (RowmillError, psycopg.Error):
        return False
    return True


class RunningClock:
    """Counts the seconds in which this process ran. A freeze of any length counts as one second."""

    def __init__(self) -> None:
        self.now = 0.0
        self._read_at = time.monotonic()

    def advance(self) -> None:
        before, self._read_at = self._read_at, time.monotonic()
        self.now += min(1, self._read_at - before)


@dataclass
class _Part:
    limit_seconds: float
    waits_for_servers: bool
    progressed_at: float


class Watchdog:
    """A thread that ends the process when one of its parts makes no progress, or when its shutdown takes too long."""

    def __init__(self, settings: Settings, on_hang: Callable[[list[str]], None] | None = None) -> None:
        """`on_hang` gets the names of the hung parts and must not block. It may call `limit_shutdown` to delay exit."""
        self._settings = settings
        self._on_hang = on_hang
        self._clock = RunningClock()
        self._parts: dict[str, _Part] = {}
        self._exit_at = inf
        self._exit_status = 1
        self._has_hung = False
        self._server_check: threading.Thread | None = None
        self._servers_answered_at = -inf
        self._pipe = os.environ.pop(PROGRESS_PIPE_VARIABLE, None)

    def start(self) -> None:
        threading.Thread(target=self._run, name="watchdog", daemon=True).start()

    def watch(self, part: str, *, every: float = 0, waits_for_servers: bool = False) -> None:
        """Expect regular calls of `note_progress` for this part, which sleeps `every` seconds between rounds.

        A part that `waits_for_servers` is not blamed while PostgreSQL or Redis is down, since a restart would not help.
        """
        self._parts[part] = _Part(every + self._settings.hang_seconds, waits_for_servers, self._clock.now)

    def note_progress(self, part: str) -> None:
        self._parts[part].progressed_at = self._clock.now

    def limit_shutdown(self, seconds: float, *, is_complete: bool = False) -> None:
        """End the process within this time. With `is_complete`, only work that may be lost is left, so exit with 0."""
        self._exit_at = min(self._exit_at, time.monotonic() + seconds)
        if is_complete and not self._has_hung:
            self._exit_status = 0

    def _run(self) -> None:
        while (seconds_left := self._exit_at - time.monotonic()) > 0:
            # This timer needs no interpreter lock, so it also ends a process in which a thread never releases the lock.
            backstop = min(seconds_left, self._settings.hang_seconds) + _BACKSTOP_SECONDS
            faulthandler.dump_traceback_later(backstop, exit=True)
            self._report_to_supervisor()
            time.sleep(min(CHECK_SECONDS, seconds_left))
            self._clock.advance()
            if self._exit_at == inf and (hung := self._hung_parts()):
                self._stop_hung_process(hung)
        if self._exit_status and not self._has_hung:
            log.error("shutdown took too long")
            faulthandler.dump_traceback(sys.stderr)
        os._exit(self._exit_status)

    def _stop_hung_process(self, hung: list[str]) -> None:
        self._has_hung = True
        log.error("process makes no progress", extra={"parts": hung})
        faulthandler.dump_traceback(sys.stderr)
        if self._on_hang:
            self._on_hang(hung)
        if self._exit_at == inf:
            self.limit_shutdown(0)

    def _hung_parts(self) -> list[str]:
        hung = []
        for name, part in list(self._parts.items()):
            due_at = part.progressed_at + part.limit_seconds
            if part.waits_for_servers and self._clock.now > due_at - self._settings.hang_seconds / 2:
                self._start_server_check()
            if (self._servers_answered_at if part.waits_for_servers else self._clock.now) > due_at:
                hung.append(name)
        return hung

    def _start_server_check(self) -> None:
        """Check the servers on another thread, because the check may block for as long as the watched part does."""
        if not (self._server_check and self._server_check.is_alive()):
            self._server_check = threading.Thread(target=self._check_servers, name="server check", daemon=True)
            self._server_check.start()

    def _check_servers(self) -> None:
        began = self._clock.now
        if servers_answer(self._settings):
            self._servers_answered_at = began
            return
        for part in list(self._parts.values()):
            if part.waits_for_servers:
                part.progressed_at = self._clock.now

    def _report_to_supervisor(self) -> None:
        if self._pipe:
            with suppress(OSError):
                os.write(int(self._pipe), b".")
