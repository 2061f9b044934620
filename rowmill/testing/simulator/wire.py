"""As much of HTTP/1.1 as a provider's client needs: keep-alive, and bodies of a stated length or in chunks."""

import asyncio
import re
from collections.abc import Callable
from functools import cache, lru_cache
from http.client import responses
from typing import cast
from urllib.parse import parse_qsl

import msgspec

_MAX_HEAD_BYTES = 65_536
_MAX_BODY_BYTES = 32 << 20
# An upload has room for the form around its file.
_LARGER_BODIES = {"/v1/files": (200 << 20) + 4096, "/v1/messages/batches": 256 << 20}
_CHUNKED = -1
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]+)[ \t]*(?:;.*)?")


class RequestHead(msgspec.Struct, frozen=True):
    method: str
    target: str
    path: str
    headers: dict[str, str]
    length: int
    is_last: bool

    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    def below(self, root: str) -> list[str] | None:
        """The path's segments after the root, or None for a path elsewhere."""
        return self.path[len(root) :].split("/")[1:] if f"{self.path}/".startswith(f"{root}/") else None


class HttpReply(msgspec.Struct, frozen=True):
    status: int
    body: bytes
    headers: bytes = b""
    content_type: str = "application/json"


class _Unreadable(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.reply = plain_error(status, message)


def plain_error(status: int, message: str) -> HttpReply:
    return HttpReply(status, msgspec.json.encode({"error": {"message": message}}))


class HttpConnection(asyncio.Protocol):
    """Hands over one request at a time. `serve` ends each, now or later, with `send` or `drop`."""

    __slots__ = ("_buffer", "_chunks", "_head", "_is_reading", "_serve", "_serving", "_transport", "on_lost")
    _transport: asyncio.Transport

    def __init__(self, serve: Callable[["HttpConnection", RequestHead, bytes], None]) -> None:
        self._serve = serve
        self._buffer = bytearray()
        self._chunks = bytearray()
        self._head: RequestHead | None = None
        self._serving: RequestHead | None = None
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

    def send(self, reply: HttpReply) -> None:
        head, self._serving, self.on_lost = self._serving, None, None
        if self._transport.is_closing():
            return
        status, body, headers = reply.status, reply.body, reply.headers
        is_last = head is None or head.is_last
        if is_last:
            headers += b"connection: close\r\n"
        opening = _opening(status, reply.content_type)
        self._transport.write(b"%b%bcontent-length: %d\r\n\r\n%b" % (opening, headers, len(body), body))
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
                if head.length != _CHUNKED:
                    body = bytes(buffer[: head.length])
                    del buffer[: head.length]
                elif self._take_chunks(head):
                    body = bytes(self._chunks)
                    self._chunks.clear()
                else:
                    return
                self._head, self._serving = None, head
                self._serve(self, head, body)
        except _Unreadable as error:
            self.send(error.reply)
        finally:
            self._is_reading = False

    def _take_head(self) -> RequestHead | None:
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

    def _take_chunks(self, head: RequestHead) -> bool:
        """True once the last chunk and its trailers have come."""
        buffer = self._buffer
        while (line_end := self._find(b"\r\n")) >= 0:
            if not (stated := _CHUNK_SIZE.fullmatch(buffer[:line_end])):
                raise _Unreadable(400, "A chunk does not state its size.")
            if not (size := int(stated[1], 16)):
                if (end := self._find(b"\r\n\r\n")) >= 0:
                    del buffer[: end + 4]
                return end >= 0
            _check_length(head.path, len(self._chunks) + size)
            end = line_end + 2 + size
            if len(buffer) < end + 2:
                break
            if buffer[end : end + 2] != b"\r\n":
                raise _Unreadable(400, "A chunk is longer than it states.")
            self._chunks += buffer[line_end + 2 : end]
            del buffer[: end + 2]
        return False

    def _find(self, ending: bytes) -> int:
        position = self._buffer.find(ending, 0, _MAX_HEAD_BYTES)
        if position < 0 and len(self._buffer) >= _MAX_HEAD_BYTES:
            raise _Unreadable(400, "A chunk's size or trailers do not end.")
        return position


# One client's heads differ only in their content-length, so nearly every head has been seen before.
@lru_cache(maxsize=8192)
def _parse_head(raw: bytes) -> RequestHead:
    first, *lines = raw.decode("latin-1").split("\r\n")
    try:
        method, target, version = first.split(" ")
        headers = {name.lower(): value.strip() for name, value in (line.split(":", 1) for line in lines)}
        length = int(headers.get("content-length", 0))
    except ValueError:
        raise _Unreadable(400, "The request is not HTTP.") from None
    path, encoding = target.partition("?")[0], headers.get("transfer-encoding", "").lower()
    if length < 0 or encoding not in ("", "chunked"):
        raise _Unreadable(411, "The request must state its content-length, or come in chunks.")
    _check_length(path, length)
    is_last = version != "HTTP/1.1" or headers.get("connection", "").lower() == "close"
    return RequestHead(method, target, path, headers, _CHUNKED if encoding else length, is_last)


def _check_length(path: str, length: int) -> None:
    if length > _LARGER_BODIES.get(path, _MAX_BODY_BYTES):
        raise _Unreadable(413, "The request is too large.")


@cache
def _opening(status: int, content_type: str) -> bytes:
    return f"HTTP/1.1 {status} {responses.get(status, 'Error')}\r\ncontent-type: {content_type}\r\n".encode()
