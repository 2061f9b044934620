"""The blocking HTTP client for batch APIs. The provider's dialect describes the requests and decodes the responses."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from pyreqwest import exceptions
from pyreqwest.client import SyncClientBuilder
from pyreqwest.multipart import FormBuilder, PartBuilder
from pyreqwest.request import SyncRequestBuilder
from pyreqwest.response import SyncResponse

from registry.errors import RowmillError
from registry.providers.batch_api import FileForm, HttpRequest, JsonFile, RemoteBatch
from registry.providers.bounds import OVERSIZED
from registry.providers.dialects import dialect_of
from registry.providers.embeddings import EmbeddingApi
from registry.providers.faults import Fault, no_headers
from registry.providers.replies import Reply, as_valid_unicode
from registry.settings.providers import Provider
from workers.backends import http
from workers.backends.credentials import CredentialSource

T = TypeVar("T")

# The most by which the provider's clock may differ from the database's.
CLOCK_SKEW_SECONDS = 300
NOT_FOUND = Fault("setup", "the provider knows no such batch, or has no batch API (HTTP 404)")

_SLOWEST_UPLOAD_BYTES_PER_SECOND = 100_000
_DOWNLOAD_SECONDS = 3600
_BLOCK_BYTES = 1 << 20
# The limit for every response but a file of results. The largest such response is a page of batches.
_MAX_RESPONSE_BYTES = 16 << 20
# Providers put a result's id before its content, so it can be found in a line that was cut short.
_CUSTOM_ID = re.compile(rb'"custom_id"\s*:\s*"([\w-]+)"')


class BatchApiError(Exception):
    """A request to a batch API failed. If `fault.maybe_billed`, it may have taken effect all the same."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class BatchResult(NamedTuple):
    custom_id: str
    # None if the batch expired or was cancelled before the call was made.
    response: Reply | Fault | None
    # The provider counts the call as a success, although its response may hold an error.
    has_succeeded: bool = False


class BatchClient:
    """A connection to a provider's batch API. Every method that sends a request may raise BatchApiError."""

    def __init__(self, provider: Provider, embeddings: EmbeddingApi | None = None) -> None:
        """`embeddings` is given for a batch whose calls ask for those."""
        self.provider = provider
        self._dialect = dialect_of(provider)
        api = (embeddings or self._dialect).batch_api()
        self._read_response = (embeddings or self._dialect).read_response
        if api is None:
            raise RowmillError(f"the provider's api is {provider.api}, which takes no batches")
        self.api = api
        self._credentials = CredentialSource(provider)
        # The key of the latest request, which is removed from the provider's messages.
        self._key: str | None = None
        self._http = http.configured(SyncClientBuilder(), provider).build()

    def close(self) -> None:
        self._http.close()

    def upload(self, content: Path, token: str) -> str | None:
        """Upload a batch's content if the API has such a step, and return the upload's id. This costs nothing."""
        request = self.api.upload(content, token)
        return self._send(request, self.api.read_id) if request else None

    def create(self, content: Path, token: str, upload_id: str | None) -> RemoteBatch:
        """Create the batch. This is not idempotent: a second call would buy every answer again."""
        return self._send(self.api.create(content, token, upload_id), self.api.read_batch)

    def get(self, remote_id: str) -> RemoteBatch | None:
        """Return the batch, or None if it has been deleted."""
        try:
            return self._send(self.api.get(remote_id), self.api.read_batch)
        except BatchApiError as error:
            if error.fault != NOT_FOUND:
                raise
        # A wrong address gives 404 as well, but then listing the batches raises too.
        self._send(self.api.list_page(None), self.api.read_page)
        return None

    def delete_stored(self, remote: RemoteBatch | None, upload_id: str | None) -> None:
        """Delete an ended batch's requests and results, and its upload. What is gone already is no error."""
        urls = [upload_id and self.api.upload_url(upload_id), *(remote.stored_urls if remote else ())]
        for url in dict.fromkeys(filter(None, urls)):
            try:
                self._send(HttpRequest("DELETE", url), bytes)
            except BatchApiError as error:
                if error.fault != NOT_FOUND:
                    raise

    def cancel(self, remote_id: str) -> None:
        self._send(self.api.cancel(remote_id), self.api.read_id)

    def created_since(self, timestamp: float) -> Iterator[RemoteBatch]:
        """Yield the account's batches, newest first."""
        after_id = None
        while True:
            page = self._send(self.api.list_page(after_id), self.api.read_page)
            yield from (remote for remote in page.data if remote.created_at >= timestamp)
            if not (page.has_more and page.data) or page.data[-1].created_at < timestamp:
                return
            after_id = page.data[-1].id

    def is_ours(self, remote: RemoteBatch, token: str, calls: int) -> bool | None:
        """Return whether this is the batch that Rowmill sent with `token`, or None if that cannot be told yet."""
        if self.api.keeps_token:
            return remote.token == token
        if remote.calls != calls:
            return False
        if remote.phase != "ended":
            return None
        return any(result.custom_id.startswith(token) for result in islice(self.results(remote), 1))

    def fault_of(self, remote: RemoteBatch) -> Fault | None:
        """Return why the provider refused to run the batch at all, if it did."""
        if remote.error is None:
            return None
        return self._dialect.classify(remote.error.status, bytes(remote.error.body), no_headers, self._key)

    def results(self, remote: RemoteBatch, max_bytes: int = _BLOCK_BYTES) -> Iterator[BatchResult]:
        """Yield a batch's results. A result above `max_bytes` becomes a fault, and is never held in memory whole."""
        for url in remote.result_urls:
            with self._open(HttpRequest("GET", url), _DOWNLOAD_SECONDS) as response:
                for line in filter(bytes.strip, _lines(response, max_bytes + 1)):
                    if len(line) <= max_bytes:
                        yield self._result(line)
                    elif match := _CUSTOM_ID.search(line):
                        yield BatchResult(match[1].decode(), OVERSIZED, True)

    def _result(self, line: bytes) -> BatchResult:
        try:
            custom_id, response = self.api.read_result(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            custom_id, response = self.api.read_result(as_valid_unicode(line)[0])
        if response is None:
            return BatchResult(custom_id, None)
        return BatchResult(custom_id, self._read_response(*response, no_headers, self._key), response.status == 200)

    def _send(self, request: HttpRequest, decode: Callable[[bytes], T]) -> T:
        upload_bytes = request.body.path.stat().st_size if isinstance(request.body, JsonFile | FileForm) else 0
        with self._open(request, upload_bytes / _SLOWEST_UPLOAD_BYTES_PER_SECOND) as response:
            return decode(_body(response))

    @contextmanager
    def _open(self, request: HttpRequest, extra_seconds: float) -> Iterator[SyncResponse]:
        """Yield a successful response. Any failure, also while its body is read or decoded, raises BatchApiError."""
        credentials = self._credentials.get()
        if isinstance(credentials, Fault):
            raise BatchApiError(credentials)
        self._key = credentials.key
        try:
            builder = (
                self._http.request(request.method, request.url)
                .headers(credentials.headers)
                .timeout(timedelta(seconds=self.provider.timeout_seconds + extra_seconds))
            )
            with _with_content(builder, request) as complete, complete.build_streamed() as response:
                if response.status == 401:
                    self._credentials.note_refusal(credentials)
                if response.status not in (200, 204):
                    raise BatchApiError(credentials.redacted(self._classify(response)))
                yield response
        except exceptions.RequestError as error:
            raise BatchApiError(http.connection_fault(self.provider, error)) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise BatchApiError(Fault("transient", "the reply is not one of a batch API", maybe_billed=True)) from None
        except ValueError:
            raise BatchApiError(http.BAD_ADDRESS) from None

    def _classify(self, response: SyncResponse) -> Fault:
        if response.status == 404:
            return NOT_FOUND
        fault = self._dialect.classify(response.status, _body(response), response.get_header, self._key)
        # A server that fails may have carried out the request all the same.
        return msgspec.structs.replace(fault, maybe_billed=fault.kind == "transient")


@contextmanager
def _with_content(builder: SyncRequestBuilder, request: HttpRequest) -> Iterator[SyncRequestBuilder]:
    """Add the request's query and body. A file that is streamed stays open until the block ends."""
    if request.query:
        builder = builder.query(request.query)
    match request.body:
        case None:
            yield builder
        case JsonFile(path):
            headers = {"content-type": "application/json", "content-length": str(path.stat().st_size)}
            with path.open("rb") as file:
                yield builder.headers(headers).body_stream(iter(partial(file.read, _BLOCK_BYTES), b""))
        case FileForm(fields, path, file_name):
            form = FormBuilder()
            for name, value in fields.items():
                form = form.text(name, value)
            yield builder.multipart(form.part("file", PartBuilder.from_sync_file(path).file_name(file_name)))
        case fields:
            yield builder.body_json(fields)


def _body(response: SyncResponse) -> bytes:
    return bytes(response.body_reader.read(_MAX_RESPONSE_BYTES) or b"")


def _lines(response: SyncResponse, cut_at: int) -> Iterator[bytes]:
    """Yield the lines of a response. Of a line that is longer than `cut_at` bytes, most of the excess is dropped."""
    reader, rest = response.body_reader, b""
    while (block := reader.read(_BLOCK_BYTES)) is not None:
        *lines, rest = (rest[:cut_at] + bytes(block)).split(b"\n")
        yield from lines
    yield rest
