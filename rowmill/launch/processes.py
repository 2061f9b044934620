"""Child processes that end with their owner, and a supervisor that keeps a set of them running."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

from registry.broker.watchdog import PROGRESS_PIPE_VARIABLE, RunningClock
from registry.errors import RowmillError

ChildProcess = subprocess.Popen[bytes]

POLL_SECONDS = 0.1
EARLY_EXIT_SECONDS = 5.0
MAX_EARLY_FAILURES = 5
FIRST_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 5.0
# A child has at least this long for its first report of progress.
STARTUP_SECONDS = 60.0
SERVER_CHECK_SECONDS = 1.0

_PR_SET_PDEATHSIG = 1
_logger = logging.getLogger(__name__)
_spawned: WeakValueDictionary[int, ChildProcess] = WeakValueDictionary()


def spawn(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    *,
    death_signal: signal.Signals = signal.SIGKILL,
    **options: Any,
) -> ChildProcess:
    """Start a command out of reach of the terminal's Ctrl-C. On Linux it gets `death_signal` when this process dies.

    `env` is the whole environment, as for Popen, which also takes `options`. Output is appended to `log`, or inherited.
    """
    options = {"stdin": subprocess.DEVNULL, "preexec_fn": _tie_to_parent(death_signal)} | options
    try:
        with ExitStack() as opened:
            if log:
                log.parent.mkdir(parents=True, exist_ok=True)
                options["stdout"] = options["stderr"] = opened.enter_context(log.open("ab"))
            process = _from_lasting_thread(lambda: ChildProcess(command, env=env, start_new_session=True, **options))
    except OSError as error:
        about = f"{error.filename}: " if error.filename and str(error.filename) != str(command[0]) else ""
        raise RowmillError(f"cannot start {command[0]}: {about}{error.strerror}") from None
    _spawned[process.pid] = process
    return process


def kill_group(process: ChildProcess) -> None:
    """Kill a spawned process and whatever it left in its group. Once the group is empty its id may be reused."""
    # macOS answers EPERM for a group of zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def describe_exit(code: int) -> str:
    return f"status {code}" if code >= 0 else f"signal {-code}"


def _tie_to_parent(death_signal: signal.Signals) -> Callable[[], None] | None:
    if sys.platform != "linux":
        return None
    # Resolved before the fork: in the child, the loader's lock may belong to a thread that no longer exists.
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def tie() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(death_signal))
        if os.getppid() != parent:
            os._exit(1)

    return tie


def _from_lasting_thread(start: Callable[[], ChildProcess]) -> ChildProcess:
    """Call `start` in a thread that outlives the child, since Linux sends the death signal when that thread ends."""
    if sys.platform != "linux" or threading.current_thread() is threading.main_thread():
        return start()
    started: Future[ChildProcess] = Future()

    def keep() -> None:
        try:
            started.set_result(start())
        except Exception as error:
            started.set_exception(error)
        else:
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, started.result().pid, os.WEXITED | os.WNOWAIT)

    threading.Thread(target=keep, name="rowmill-parent", daemon=True).start()
    return started.result()


def _reap_orphans() -> None:
    """PID 1 inherits every orphan. Peek before reaping, so that a spawned process keeps its exit status."""
    if sys.platform != "linux" or os.getpid() != 1:
        return
    with suppress(ChildProcessError):
        while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            process = _spawned.get(exited.si_pid)
            if process is None or process.returncode is not None:
                os.waitpid(exited.si_pid, 0)
            elif process.poll() is None:
                return


@dataclass
class _Child:
    name: str
    command: Sequence[str]
    process: ChildProcess | None = None
    starts_at: float = 0
    backoff: float = 0
    early_failures: int = 0
    has_started: bool = False
    awaits_servers: bool = False
    # The reading end of the pipe on which it reports progress, and the time by which the next report is due.
    progress_pipe: int | None = None
    progress_due_at: float = 0

    def has_reported_progress(self) -> bool:
        assert self.progress_pipe is not None
        try:
            return bool(os.read(self.progress_pipe, 65_536))
        except BlockingIOError:
            return False

    def kill(self) -> None:
        """Kill the process and whatever it left behind."""
        if self.process:
            kill_group(self.process)
        if self.progress_pipe is not None:
            os.close(self.progress_pipe)
        self.process = self.progress_pipe = None

    def collect(self) -> int | None:
        """If the process has just ended, kill the rest of its group and return its exit status."""
        if self.process is None or (code := self.process.poll()) is None:
            return None
        self.kill()
        return code


class Supervisor:
    """Runs named commands for the length of a `with` block, in which it takes over SIGINT and SIGTERM."""

    def __init__(
        self,
        commands: Mapping[str, Sequence[str]],
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        *,
        grace_seconds: float,
        hang_seconds: float | None = None,
        servers_answer: Callable[[], bool] = lambda: True,
    ) -> None:
        """With `hang_seconds`, each command must run a `Watchdog`, and is restarted if that is silent for so long.

        A command that fails at its start while `servers_answer` is false is not started again until that holds.
        """
        self._children = [_Child(name, command) for name, command in commands.items()]
        self._env, self._log, self._grace_seconds = env, log, grace_seconds
        self._hang_seconds, self._servers_answer = hang_seconds, servers_answer
        self._clock = RunningClock()
        self._signals = 0

    @property
    def pids(self) -> dict[str, int]:
        """A child that waits for its restart is absent."""
        return {child.name: process.pid for child in self._children if (process := child.process)}

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    undo.callback(signal.signal, number, signal.signal(number, self._count_signal))
            undo.callback(self._stop)
            for child in self._children:
                self._start(child)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def watch(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Restart children that exit or hang, until `until()` holds (False) or a signal arrives (True)."""
        while not self._signals and not until():
            self._clock.advance()
            for child in self._children:
                self._kill_if_hung(child)
                if (code := child.collect()) is not None:
                    self._plan_restart(child, code)
                if child.process is None and self._may_restart(child) and not self._signals:
                    self._start(child)
            _reap_orphans()
            time.sleep(POLL_SECONDS)
        return self._signals > 0

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _start(self, child: _Child) -> None:
        child.progress_pipe, writing_end = os.pipe()
        try:
            os.set_blocking(child.progress_pipe, False)
            os.set_blocking(writing_end, False)
            env = {**(os.environ if self._env is None else self._env), PROGRESS_PIPE_VARIABLE: str(writing_end)}
            child.process = spawn(child.command, env, self._log, pass_fds=[writing_end])
        finally:
            os.close(writing_end)
        child.starts_at, child.has_started = time.monotonic(), False
        child.progress_due_at = self._clock.now + max(STARTUP_SECONDS, self._hang_seconds or 0)

    def _kill_if_hung(self, child: _Child) -> None:
        if child.process is None or self._hang_seconds is None:
            return
        if child.has_reported_progress():
            child.has_started = True
            child.progress_due_at = self._clock.now + self._hang_seconds
        elif self._clock.now > child.progress_due_at:
            _logger.warning("%s makes no progress; killing it", child.name)
            child.process.kill()

    def _may_restart(self, child: _Child) -> bool:
        if child.starts_at > time.monotonic():
            return False
        if child.awaits_servers and not self._servers_answer():
            child.starts_at = time.monotonic() + SERVER_CHECK_SECONDS
            return False
        child.awaits_servers = False
        return True

    def _plan_restart(self, child: _Child, code: int) -> None:
        is_early = time.monotonic() - child.starts_at < EARLY_EXIT_SECONDS
        # A start that fails on a connection's timeout is not early, but ends before the first report of progress.
        if (is_early or not child.has_started) and not self._servers_answer():
            child.awaits_servers = True
            _logger.warning("%s exited; restarting it when PostgreSQL and Redis answer", child.name)
            return
        if not is_early:
            child.backoff = child.early_failures = 0
        # An operator or the OOM killer sends these two signals, so they do not show that the command cannot start.
        elif -code not in (signal.SIGKILL, signal.SIGTERM):
            child.early_failures += 1
        if child.early_failures >= MAX_EARLY_FAILURES:
            raise RowmillError(
                f"{child.name} exited right after starting {child.early_failures} times, last with "
                f"{describe_exit(code)}; see {self._log or 'its output above'}"
            )
        child.backoff = min(child.backoff * 2 or FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)
        child.starts_at = time.monotonic() + child.backoff
        _logger.warning("%s exited with %s; restarting it in %.1f s", child.name, describe_exit(code), child.backoff)

    def _stop(self) -> None:
        for child in self._children:
            if child.process:
                child.process.terminate()
                # A stopped process would sit on SIGTERM for the whole grace period.
                child.process.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + self._grace_seconds
        while self.pids and self._signals < 2 and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 5)
            for child in self._children:
                child.collect()
            _reap_orphans()
        for child in self._children:
            child.kill()
