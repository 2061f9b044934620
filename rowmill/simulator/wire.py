"""As much of HTTP/1.1 as a provider's client needs: keep-alive, and bodies of a stated length."""

import asyncio
from collections.abc import Callable
from functools import cache, lru_cache
from http.client import responses
from typing import cast

import msgspec

_MAX_HEAD_BYTES = 65_536
_MAX_BODY_BYTES = 32 * 1024 * 1024


class Head(msgspec.Struct, frozen=True):
    method: str
    target: str
    path: str
    headers: dict[str, str]
    length: int
    is_last: bool


class Reply(msgspec.Struct, frozen=True):
    status: int
    body: bytes
    headers: bytes = b""


class _Unreadable(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.reply = plain_error(status, message)


def plain_error(status: int, message: str) -> Reply:
    return Reply(status, msgspec.json.encode({"error": {"message": message}}))


class Connection(asyncio.Protocol):
    """Hands over one request at a time. `serve` ends each, now or later, with `send` or `drop`."""

    __slots__ = ("_buffer", "_head", "_is_reading", "_serve", "_serving", "_transport", "on_lost")
    _transport: asyncio.Transport

    def __init__(self, serve: Callable[["Connection", Head, bytes], None]) -> None:
        self._serve = serve
        self._buffer = bytearray()
        self._head: Head | None = None
        self._serving: Head | None = None
        self._is_reading = False
        self.on_lost: Callable[[], None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if on_lost := self.on_lost:
            self.on_lost = None
            on_lost()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        self._read()

    def send(self, reply: Reply) -> None:
        head, self._serving, self.on_lost = self._serving, None, None
        if self._transport.is_closing():
            return
        status, body, headers = reply.status, reply.body, reply.headers
        is_last = head is None or head.is_last
        if is_last:
            headers += b"connection: close\r\n"
        self._transport.write(b"%b%bcontent-length: %d\r\n\r\n%b" % (_opening(status), headers, len(body), body))
        if is_last:
            self._transport.close()
        elif self._buffer and not self._is_reading:
            self._read()

    def drop(self) -> None:
        self._transport.close()

    def _read(self) -> None:
        buffer = self._buffer
        self._is_reading = True
        try:
            while buffer and self._serving is None and not self._transport.is_closing():
                head = self._head = self._head or self._take_head()
                if head is None or len(buffer) < head.length:
                    return
                body = bytes(buffer[: head.length])
                del buffer[: head.length]
                self._head, self._serving = None, head
                self._serve(self, head, body)
        except _Unreadable as error:
            self.send(error.reply)
        finally:
            self._is_reading = False

    def _take_head(self) -> Head | None:
        end = self._buffer.find(b"\r\n\r\n", 0, _MAX_HEAD_BYTES)
        if end < 0:
            if len(self._buffer) >= _MAX_HEAD_BYTES:
                raise _Unreadable(431, "The request's headers are too large.")
            return None
        head = _parse_head(bytes(self._buffer[:end]))
        del self._buffer[: end + 4]
        if "expect" in head.headers:
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return head


# One client's heads differ only in their content-length, so nearly every head has been seen before.
@lru_cache(maxsize=8192)
def _parse_head(raw: bytes) -> Head:
    first, *lines = raw.decode("latin-1").split("\r\n")
    try:
        method, target, version = first.split(" ")
        headers = {name.lower(): value.strip() for name, value in (line.split(":", 1) for line in lines)}
        length = int(headers.get("content-length", 0))
    except ValueError:
        raise _Unreadable(400, "The request is not HTTP.") from None
    if length < 0 or "transfer-encoding" in headers:
        raise _Unreadable(411, "The request must state its content-length.")
    if length > _MAX_BODY_BYTES:
        raise _Unreadable(413, "The request is too large.")
    is_last = version != "HTTP/1.1" or headers.get("connection", "").lower() == "close"
    return Head(method, target, target.partition("?")[0], headers, length, is_last)


@cache
def _opening(status: int) -> bytes:
    return f"HTTP/1.1 {status} {responses.get(status, 'Error')}\r\ncontent-type: application/json\r\n".encode()
