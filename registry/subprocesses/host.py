"""The program of a subprocess. It builds a handler, and then answers each call with it.

A *factory* takes the options, as JSON bytes, and returns the *handler*: a callable from bytes to bytes, which may be
asynchronous. If the handler has a method `is_outdated` that returns true, its process is replaced before the call.

This module imports nothing else of Rowmill, so that a subprocess starts quickly.
"""

import faulthandler
import inspect
import json
import os
import pkgutil
import resource
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any

# Each message starts with its kind, the number of its call, and the length of the rest.
HEADER = struct.Struct("!BQQ")
# The number of the call that builds the handler.
START = 0


class Message(IntEnum):
    CALL = 0
    RESULT = 1
    PROGRESS = 2
    # The rest is a traceback.
    EXCEPTION = 3
    # The rest is the text of a `Refusal`.
    REFUSAL = 4
    OUT_OF_MEMORY = 5
    OUTDATED = 6


class Refusal(Exception):
    """A factory or a handler cannot do its work. The message is shown to users as it is."""


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._reader = self._socket.makefile("rb")
        self._lock = threading.Lock()

    def calls(self) -> Iterator[tuple[int, bytes]]:
        while len(header := self._reader.read(HEADER.size)) == HEADER.size:
            _, number, size = HEADER.unpack(header)
            yield number, self._reader.read(size)

    def send(self, kind: Message, number: int, data: bytes = b"") -> None:
        with self._lock:
            self._socket.sendall(HEADER.pack(kind, number, len(data)))
            self._socket.sendall(data)

    def send_failure(self, number: int, error: BaseException) -> None:
        if isinstance(error, MemoryError):
            self.send(Message.OUT_OF_MEMORY, number)
        elif isinstance(error, Refusal):
            self.send(Message.REFUSAL, number, str(error).encode(errors="replace"))
        else:
            self.send(Message.EXCEPTION, number, "".join(traceback.format_exception(error)).encode(errors="replace"))


_channel: _Channel


def report_progress(data: bytes) -> None:
    """Pass these bytes to the pool's `on_progress`. A handler may call this from any thread."""
    _channel.send(Message.PROGRESS, START, data)


def _current_calls(handler: object, calls: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    is_outdated = getattr(handler, "is_outdated", lambda: False)
    for number, body in calls:
        if is_outdated():
            _channel.send(Message.OUTDATED, number)
        else:
            yield number, body


def _serve(handler: Callable[[bytes], bytes], calls: Iterator[tuple[int, bytes]]) -> None:
    for number, body in calls:
        try:
            _channel.send(Message.RESULT, number, handler(body))
        except Exception as error:
            _channel.send_failure(number, error)


def _serve_concurrently(handler: Callable[[bytes], Any], calls: Iterator[tuple[int, bytes]]) -> None:
    import asyncio

    async def answer(number: int, body: bytes) -> None:
        try:
            _channel.send(Message.RESULT, number, await handler(body))
        except Exception as error:
            _channel.send_failure(number, error)

    async def serve() -> None:
        async with asyncio.TaskGroup() as tasks:
            while call := await asyncio.to_thread(next, calls, None):
                tasks.create_task(answer(*call))

    asyncio.run(serve())


def main(descriptor: int) -> None:
    """Build the handler that the first message names, and answer calls on this socket until it closes."""
    global _channel
    _channel = _Channel(descriptor)
    faulthandler.enable()
    calls = _channel.calls()
    line, _, options = next(calls)[1].partition(b"\n")
    start = json.loads(line)
    sys.path[:] = start["path"]
    # macOS refuses this limit.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (start["memory_bytes"], start["memory_bytes"]))
    try:
        handler = pkgutil.resolve_name(start["factory"])(options)
    except Exception as error:
        _channel.send_failure(START, error)
        return
    is_async = inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(handler.__call__)
    _channel.send(Message.RESULT, START, b"async" if is_async else b"")
    (_serve_concurrently if is_async else _serve)(handler, _current_calls(handler, calls))
    # Threads that the handler started must not keep the process alive.
    os._exit(0)
