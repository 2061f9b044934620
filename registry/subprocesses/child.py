"""One subprocess, as its parent sees it: starting it, exchanging messages with `host.py`, and ending it."""

import asyncio
import json
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import Literal

from registry.errors import RowmillError
from registry.subprocesses.host import HEADER, START, Message

_KEPT_OUTPUT_BYTES = 20_000
_ROOT = str(Path(__file__).parents[2])
_HOST = "import sys; sys.path.append(sys.argv[1]); from registry.subprocesses import host; host.main(int(sys.argv[2]))"
# Kills its process group when its parent's end of the pipe closes. Unlike a thread in the subprocess, it needs no
# interpreter lock, and it also ends the processes that the handler started.
_GUARD = ["/bin/sh", "-c", "read line; kill -s KILL 0"]

# start:     the handler could not be built
# refusal:   the handler raised `host.Refusal`
# exception: the handler raised anything else
# outdated:  the process must be replaced, and did not begin the call
FailureKind = Literal["start", "refusal", "exception", "timeout", "memory", "crash", "outdated"]


class SubprocessFailed(RowmillError):
    """A call gave no result. `detail` is a traceback or the process's last output, and may quote a row."""

    def __init__(self, kind: FailureKind, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.kind, self.detail = kind, detail


@dataclass(frozen=True)
class Program:
    """What a subprocess runs."""

    # `module:name` of the handler's factory. See `host.py`.
    factory: str
    options: bytes
    memory_bytes: int
    # The most that building the handler may take.
    start_seconds: float = 300
    # Whether it gets the parent's environment variables, apart from Rowmill's own.
    inherits_environment: bool = True
    on_progress: Callable[[bytes], None] = lambda _: None


class Child:
    """A subprocess in a process group of its own. Create it on an event loop.

    `on_change` is called once its handler is built, and once it has ended.
    """

    def __init__(self, program: Program, on_change: Callable[["Child"], None]) -> None:
        self._program = program
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._numbers = count(START + 1)
        self._waiting: dict[int, asyncio.Future[tuple[Message, bytes] | None]] = {}
        self._output = b""
        self._failure: SubprocessFailed | None = None
        self.is_async = False
        self.has_ended = False
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._guard = Popen(_GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
            self._process = Popen(
                [sys.executable, "-P", "-u", "-X", "utf8", "-c", _HOST, _ROOT, str(theirs.fileno())],
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=self._guard.pid,
                env=_environment() if program.inherits_environment else {},
            )
        assert self._process.stdout
        self._output_pipe = self._process.stdout
        os.set_blocking(self._output_pipe.fileno(), False)
        self._loop.add_reader(self._output_pipe.fileno(), self._read_output)
        self._writer: asyncio.StreamWriter | None = None
        self.has_started = asyncio.Event()
        self.ended = self._loop.create_task(self._run())

    @property
    def output(self) -> str:
        """The end of what the process has printed."""
        self._read_output()
        return self._output.decode(errors="replace")

    async def call(self, body: bytes, seconds: float) -> bytes:
        """Return the handler's result. Raises SubprocessFailed. The time limit begins once the handler is built."""
        await self.has_started.wait()
        if self._failure:
            raise self._failure
        number = next(self._numbers)
        if number > START + 1 and not self._waiting:
            # What earlier calls printed may hold their rows, which do not belong in this call's failure.
            self._read_output()
            self._output = b""
        future = self._waiting.setdefault(number, self._loop.create_future())
        timer = self._loop.call_later(seconds, self._time_out, seconds)
        try:
            self._send(number, body)
            message = await future
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            timer.cancel()
            del self._waiting[number]
        if message is None:
            assert self._failure
            raise self._failure
        if message[0] is Message.RESULT:
            return message[1]
        raise self._failure_of(*message)

    def kill(self) -> None:
        """Kill the process and all that it started. Any thread may call this."""
        if not self.has_ended:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            # The handler may have left the process group.
            self._process.kill()

    def _time_out(self, seconds: float) -> None:
        self._failure = self._failure or SubprocessFailed("timeout", f"it did not finish within {seconds:g} s")
        self.kill()

    def _send(self, number: int, body: bytes) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.writelines([HEADER.pack(Message.CALL, number, len(body)), body])

    def _failure_of(self, kind: Message, data: bytes) -> SubprocessFailed:
        text = data.decode()
        if kind is Message.OUT_OF_MEMORY:
            return SubprocessFailed("memory", f"it needs more than {self._program.memory_bytes:,} bytes of memory")
        if kind is Message.OUTDATED:
            return SubprocessFailed("outdated", "its code keeps changing")
        if kind is Message.REFUSAL:
            return SubprocessFailed("refusal", text)
        return SubprocessFailed("exception", "it raised an exception", text)

    async def _run(self) -> None:
        program = self._program
        timer = self._loop.call_later(program.start_seconds, self._time_out, program.start_seconds)
        try:
            reader, self._writer = await asyncio.open_unix_connection(sock=self._socket, limit=2**22)
            path = [*sys.path, _ROOT]
            start = {"factory": program.factory, "memory_bytes": program.memory_bytes, "path": path}
            self._send(START, json.dumps(start).encode() + b"\n" + program.options)
            while True:
                code, number, size = HEADER.unpack(await reader.readexactly(HEADER.size))
                kind, data = Message(code), await reader.readexactly(size)
                if kind is Message.PROGRESS:
                    program.on_progress(data)
                elif number != START:
                    if (future := self._waiting.get(number)) and not future.done():
                        future.set_result((kind, data))
                elif kind is Message.RESULT:
                    timer.cancel()
                    self.is_async = bool(data)
                    self.has_started.set()
                    self._on_change(self)
                else:
                    self._failure = self._failure_of(kind, data)
                    return
        except (asyncio.IncompleteReadError, OSError):
            # The socket closes a moment before the exit status can be read, and killing the process would hide it.
            for _ in range(50):
                if self._process.poll() is not None:
                    break
                await asyncio.sleep(0.01)
        finally:
            timer.cancel()
            self._end()

    def _end(self) -> None:
        self.kill()
        self.has_ended = True
        output = self.output
        self._loop.remove_reader(self._output_pipe.fileno())
        (self._writer or self._socket).close()
        for process in self._process, self._guard:
            with process:  # Closes its pipes and waits for it.
                pass
        failure = self._failure or SubprocessFailed("crash", f"its process {_ending(self._process.returncode)}", output)
        if not self.has_started.is_set():
            last_line = failure.detail.strip().rpartition("\n")[2]
            reason = last_line if failure.kind == "exception" else str(failure)
            message = reason if failure.kind == "refusal" else f"it cannot start: {reason}"
            failure = SubprocessFailed("start", message, failure.detail)
        self._failure = failure
        self.has_started.set()
        for future in self._waiting.values():
            if not future.done():
                future.set_result(None)
        self._on_change(self)

    def _read_output(self) -> None:
        if self._output_pipe.closed:
            return
        with suppress(BlockingIOError):
            if data := os.read(self._output_pipe.fileno(), 2**20):
                self._output = (self._output + data)[-_KEPT_OUTPUT_BYTES:]
            else:
                self._loop.remove_reader(self._output_pipe.fileno())


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("ROWMILL_")}


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by a signal ({signal.strsignal(-status)})"
