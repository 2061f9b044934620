"""Showing the progress of long work on standard error: rows done, total, rate and time left."""

import sys
import time
from collections import deque
from functools import partial

from registry.errors import counted
from registry.operations.status import status
from registry.operations.status_fields import Status
from rowmill.cli.terminal import printable, tell
from rowmill.gateway.gateway import Gateway
from rowmill.phrases import duration

_RATE_SECONDS = 10
# Seconds before the first line, and between lines: on a terminal, and in a log.
_ON_TERMINAL, _IN_LOG = 0.5, 5.0


class ProgressMeter:
    """Turns successive statuses of a pipeline into a line of progress."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()
        self._first: int | None = None

    def read(self, current: Status) -> str:
        queued = current.queue.computing + current.queue.awaiting_write + current.queue.unscanned_changes
        self._first = current.progress.rows_written if self._first is None else self._first
        done = current.progress.rows_written - self._first
        total: int | None = done + queued
        if backfill := current.backfill:
            done, total = backfill.rows_done, backfill.rows_total
        now = time.monotonic()
        self._samples.append((now, done))
        while len(self._samples) > 2 and self._samples[0][0] < now - _RATE_SECONDS:
            self._samples.popleft()
        then, done_then = self._samples[0]

        parts = [f"{done:,} of {counted(total)} ({done / total:.0%})" if total else counted(done)]
        if done > done_then:
            rate = (done - done_then) / (now - then)
            parts.append(f"{rate:,.0f} rows/s" if rate >= 10 else f"{rate:.1f} rows/s")
            parts += [f"{duration((total - done) / rate)} left"] if total and total > done else []
        elif backfill and backfill.batches_out:
            parts.append(f"waiting for {counted(backfill.batches_out, 'batch')} at the provider")
        elif current.reason:
            parts.append(current.reason)
        elif current.queue.unscanned_changes and current.schedule.next_run_at:
            parts.append(f"waiting for its schedule, at {current.schedule.next_run_at:%H:%M:%S} UTC")
        return ", ".join(parts)


def wait_until_current(gateway: Gateway, name: str, timeout: float | None) -> Status:
    wait_with_progress(gateway, name, timeout)
    return gateway.query(status, name)


def up_to_date_line(current: Status) -> str:
    letters = f", with {counted(current.dead_letters, 'dead letter')}; see `rowmill dlq list {current.name}`"
    return f"{current.name}: up to date{letters if current.dead_letters else ''}"


def wait_with_progress(gateway: Gateway, name: str, timeout: float | None, *, after_scan: bool = False) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from registry.operations import waiting

    on_terminal = sys.stderr.isatty()
    interval = _ON_TERMINAL if on_terminal else _IN_LOG
    meter, due = ProgressMeter(), time.monotonic() + interval

    def draw() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + interval
            line = f"{name}: {meter.read(gateway.query(status, name))}"
            live.update(Text(printable(line)), refresh=True) if on_terminal else tell(line)

    meter.read(gateway.query(status, name))
    with Live(console=Console(stderr=True, quiet=not on_terminal), transient=True, auto_refresh=False) as live:
        waiting.until_done(
            partial(gateway.query, waiting.step, name, after_scan=after_scan), name, timeout, interval, draw
        )
