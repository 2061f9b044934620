"""Calling a function for each row of a call, inside a subprocess.

A call has one line for each row: its inputs, as a JSON object. The reply's first line is the seconds taken.
Each further line is a `Status` and a JSON value for one row, in order. A call that takes long leaves out its last rows.
"""

import asyncio
import inspect
import signal
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from enum import StrEnum
from types import FrameType
from typing import Any

import msgspec
from msgspec import Struct

from registry.errors import RowmillError
from registry.subprocesses.host import Refusal
from registry.transforms.python import checking, loading, values

# A call starts no further row after this time, or once its reply is this large.
CALL_SECONDS = 1.0
_REPLY_BYTES = 4_000_000
_TRACEBACK_CHARACTERS = 20_000


class Options(Struct, frozen=True):
    function: str
    # It is not read. Another version is another destination, whose subprocesses import the function anew.
    version: str
    packages: list[str]
    # The SQL type of each input.
    inputs: dict[str, str]
    outputs: list[str]
    row_seconds: float
    row_bytes: int


class Status(StrEnum):
    """Says what follows on a row's line: the outputs for `DONE`, and otherwise a summary and a traceback."""

    DONE = "="
    BAD_INPUT = "I"
    BAD_RESULT = "R"
    RAISED = "E"
    TRANSIENT = "C"
    TIMED_OUT = "T"


class _TimeLimit(BaseException):
    """Interrupts a function. It is no Exception, so that the function's own handlers let it pass."""


def build(options_json: bytes) -> Callable[[bytes], Any]:
    """Load the function and return the handler that calls it. Raises Refusal if it does not take the inputs."""
    options = msgspec.json.decode(options_json, type=Options)
    function = loading.load(options.function, options.packages)
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        checking.check_arguments(options.function.partition(":")[2], signature, options.inputs)
    except RowmillError as error:
        raise Refusal(str(error)) from None
    except ValueError:
        pass  # A compiled function may have no signature.
    return (_AsyncHandler if loading.is_async(function) else _SyncHandler)(function, options)


class _Handler:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self._function = function
        self._options = options
        self._read_arguments = values.ArgumentReader(options.inputs)
        self.is_outdated = loading.SourceWatcher(options.packages).has_changed

    def _arguments(self, body: bytes, lines: list[bytes]) -> Iterator[dict[str, Any]]:
        """Yield the arguments of each row. The caller appends the row's line, and finally finds the time in front."""
        began, size = time.monotonic(), 0
        for row in body.split(b"\n") if body else ():
            try:
                arguments = self._read_arguments(row)
            except (ValueError, RecursionError) as error:
                lines.append(_failure(Status.BAD_INPUT, str(error)))
            else:
                yield arguments
            size += len(lines[-1])
            if size > _REPLY_BYTES or time.monotonic() - began > CALL_SECONDS:
                break
        lines.insert(0, b"%f" % (time.monotonic() - began))

    def _returned(self, result: Any) -> bytes:
        options = self._options
        if type(result) is dict:
            # Other keys are ignored, whatever they hold.
            result = {name: result[name] for name in options.outputs if name in result}
        try:
            line = values.encoded(values.result_fields(result))
        except ValueError as error:
            return _failure(Status.BAD_RESULT, str(error))
        if len(line) > options.row_bytes:
            reason = f"the result holds {len(line):,} bytes, and max_row_bytes is {options.row_bytes:,}"
            return _failure(Status.BAD_RESULT, reason)
        return b"=" + line

    def _raised(self, error: BaseException, *, has_timed_out: bool) -> bytes:
        # The first frame is this module's.
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        text = "".join(traceback.format_exception(type(error), error, frames))
        if has_timed_out:
            summary = f"it did not return within {self._options.row_seconds:g} s; see the setting function_seconds"
            return _failure(Status.TIMED_OUT, summary, text)
        if isinstance(error, MemoryError):
            return _failure(Status.RAISED, "MemoryError: see the setting max_code_bytes", text)
        summary = traceback.format_exception_only(error)[0].strip()
        return _failure(Status.TRANSIENT if _is_transient(error) else Status.RAISED, summary, text)


class _SyncHandler(_Handler):
    def __call__(self, body: bytes) -> bytes:
        lines: list[bytes] = []
        signal.signal(signal.SIGALRM, _interrupt)
        for arguments in self._arguments(body, lines):
            try:
                signal.setitimer(signal.ITIMER_REAL, self._options.row_seconds)
                try:
                    result = self._function(**arguments)
                    # A decorator may hide that a function is asynchronous.
                    line = self._returned(asyncio.run(result) if inspect.iscoroutine(result) else result)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            except BaseException as error:
                line = self._raised(error, has_timed_out=isinstance(error, _TimeLimit))
            lines.append(line)
        return b"\n".join(lines)


class _AsyncHandler(_Handler):
    """Awaits a call's rows one after another. A slow function gets calls of one row, and many of them at once."""

    async def __call__(self, body: bytes) -> bytes:
        lines: list[bytes] = []
        for arguments in self._arguments(body, lines):
            limit = asyncio.timeout(self._options.row_seconds)
            try:
                async with limit:
                    result = self._function(**arguments)
                    line = self._returned(await result if inspect.isawaitable(result) else result)
            except BaseException as error:
                line = self._raised(error, has_timed_out=limit.expired())
            lines.append(line)
        return b"\n".join(lines)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise _TimeLimit


def _is_transient(error: BaseException) -> bool:
    """Whether the error is a failed connection or a timeout, or was raised while handling one, as HTTP clients do."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if isinstance(cause, ConnectionError | TimeoutError | socket.gaierror):
            return True
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return False


def _failure(status: Status, summary: str, text: str = "") -> bytes:
    parts = [summary[:500], text[-_TRACEBACK_CHARACTERS:]]
    return status.encode() + msgspec.json.encode([part.encode(errors="replace").decode() for part in parts])
