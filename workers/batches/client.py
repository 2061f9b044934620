"""What Rowmill needs of a batch API, and the HTTP that they share. All of this blocks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct
from pyreqwest import exceptions
from pyreqwest.client import SyncClientBuilder
from pyreqwest.request import SyncRequestBuilder
from pyreqwest.response import SyncResponse

from registry.providers import dialects, faults
from registry.providers.bounds import OVERSIZED
from registry.providers.faults import Fault
from registry.providers.replies import Reply, read_reply
from registry.settings.model import Provider
from workers.backends import http

T = TypeVar("T")

_SLOWEST_BYTES_A_SECOND = 100_000
_DOWNLOAD_SECONDS = 3600
READ_BYTES = 1 << 20
PAGE = 100
# For every reply but a file of results. The largest is a page of batches.
_MAX_REPLY_BYTES = 16 << 20
# Both providers put a result's id before its content.
_CUSTOM_ID = re.compile(rb'"custom_id"\s*:\s*"([\w-]+)"')


class Refusal(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Remote(NamedTuple):
    """A batch as the provider sees it."""

    id: str
    created_at: float
    phase: Literal["running", "cancelling", "ended"]
    calls: int
    succeeded: int
    result_paths: list[str]
    token: str | None = None
    # Why it was not run at all.
    fault: Fault | None = None


class Result(NamedTuple):
    custom_id: str
    # None for a request that was never run, because the batch expired or was cancelled.
    outcome: Reply | Fault | None


class BatchApi(ABC):
    """Every method that asks the provider raises Refusal."""

    def __init__(self, provider: Provider, root: str) -> None:
        self._provider = provider
        self._root = root
        self._key, self._setup_fault = http.api_key(provider)
        self._http = http.configured(SyncClientBuilder(), provider).build()

    def close(self) -> None:
        self._http.close()

    @abstractmethod
    def encode(self, requests: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
        """The content of a batch, from each request's id and body."""

    @abstractmethod
    def prepare(self, content: Path, token: str) -> Callable[[], Remote]:
        """Do all that is free. What it returns makes the batch, and must not be called twice."""

    @abstractmethod
    def get(self, remote_id: str) -> Remote: ...

    @abstractmethod
    def cancel(self, remote_id: str) -> None: ...

    @abstractmethod
    def _page(self, after: str | None) -> tuple[list[Remote], bool]:
        """The newest first, and whether there are more."""

    @abstractmethod
    def is_ours(self, remote: Remote, token: str, calls: int) -> bool | None:
        """None while that cannot be told."""

    @abstractmethod
    def _result(self, line: bytes) -> Result: ...

    def created_since(self, moment: float) -> Iterator[Remote]:
        after, has_more = None, True
        while has_more:
            page, has_more = self._page(after)
            yield from (remote for remote in page if remote.created_at >= moment)
            if not page or page[-1].created_at < moment:
                return
            after = page[-1].id

    def results(self, remote: Remote, max_bytes: int = READ_BYTES) -> Iterator[Result]:
        """A result of more than `max_bytes` is a fault of its request, and is never held in memory whole."""
        for path in remote.result_paths:
            request = self._request("GET", path, _DOWNLOAD_SECONDS)
            with self._failing(), request.build_streamed() as response:
                for line in filter(bytes.strip, _lines(self._checked(response), max_bytes + 1)):
                    if len(line) <= max_bytes:
                        yield self._result(line)
                    elif found := _CUSTOM_ID.search(line):
                        yield Result(found[1].decode(), OVERSIZED)

    def _request(self, method: str, path: str, extra_seconds: float = 0) -> SyncRequestBuilder:
        if self._setup_fault:
            raise Refusal(self._setup_fault)
        with self._failing():
            request = self._http.request(method, self._root + path)
        headers = dialects.credentials(self._provider, self._key)
        return request.headers(headers).timeout(timedelta(seconds=self._provider.timeout_seconds + extra_seconds))

    def _upload(self, path: str, content: Path) -> SyncRequestBuilder:
        return self._request("POST", path, content.stat().st_size / _SLOWEST_BYTES_A_SECOND)

    def _ask(self, kind: type[T], request: SyncRequestBuilder) -> T:
        with self._failing(), request.build_streamed() as response:
            return msgspec.json.decode(_body(self._checked(response)), type=kind)

    def _checked(self, response: SyncResponse) -> SyncResponse:
        if response.status == 200:
            return response
        fault = faults.classify(response.status, response.get_header, _body(response), self._key)
        if response.status == 404:
            fault = Fault("setup", "the provider knows no such batch, or has no batch API (HTTP 404)")
        # A server that fails may have done what it was asked all the same.
        raise Refusal(msgspec.structs.replace(fault, maybe_billed=fault.kind == "transient"))

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except exceptions.RequestError as error:
            raise Refusal(http.broken(self._provider, error)) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Refusal(Fault("transient", "the reply is not one of a batch API", maybe_billed=True)) from None
        except ValueError:
            raise Refusal(http.BAD_ADDRESS) from None

    def _outcome(self, status: int, body: Raw | bytes) -> Reply | Fault:
        reply = read_reply(self._provider.api, body) if status == 200 else None
        return reply or faults.classify(status, lambda _: None, bytes(body), self._key)


def _body(response: SyncResponse) -> bytes:
    return bytes(response.body_reader.read(_MAX_REPLY_BYTES) or b"")


def _lines(response: SyncResponse, cut_at: int) -> Iterator[bytes]:
    """The lines of a reply. Of a line that is longer than `cut_at` bytes, most of the excess is dropped."""
    reader, rest = response.body_reader, b""
    while (read := reader.read(READ_BYTES)) is not None:
        *lines, rest = (rest[:cut_at] + bytes(read)).split(b"\n")
        yield from lines
    yield rest


def segment(remote_id: str) -> str:
    return quote(remote_id, safe="")


class Page(Struct, Generic[T]):
    data: list[T]
    has_more: bool = False


class Named(Struct):
    id: str
