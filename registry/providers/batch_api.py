"""The part of a dialect that describes a provider's batch API.

A `BatchApi` returns descriptions of HTTP requests and decodes their responses. `workers.batches.client` sends them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

T = TypeVar("T")

PAGE_SIZE = 100


class JsonFile(Struct, frozen=True):
    """A request body that is streamed from a file of JSON."""

    path: Path


class FileForm(Struct, frozen=True):
    """A multipart request body: text fields, and then a part named `file`."""

    fields: Mapping[str, str]
    path: Path
    file_name: str


class HttpRequest(Struct, frozen=True):
    method: Literal["GET", "POST", "DELETE"]
    url: str
    query: Mapping[str, str | int] | None = None
    # A dict is sent as JSON.
    body: dict[str, Any] | JsonFile | FileForm | None = None


class CallResponse(NamedTuple):
    """A result or an error of a batch, in the form of the response to a live call."""

    status: int
    body: Raw | bytes


class RemoteBatch(NamedTuple):
    """A batch as the provider reports it."""

    id: str
    created_at: float
    phase: Literal["running", "cancelling", "ended"]
    calls: int
    succeeded: int
    result_urls: list[str]
    # A DELETE to each of these addresses removes the requests and the results from the provider.
    stored_urls: list[str]
    # The token that Rowmill created the batch with, if the API keeps tokens.
    token: str | None = None
    # Set if the provider refused to run the batch at all.
    error: CallResponse | None = None


class Page(Struct, Generic[T]):
    data: list[T]
    has_more: bool = False


class _Identified(Struct):
    id: str


class BatchApi(ABC):
    """A provider's batch API. The methods that read a body let msgspec raise if it has the wrong form."""

    # The limits of a single batch.
    max_calls: ClassVar[int]
    max_bytes: ClassVar[int]
    # Whether a batch can be labelled with Rowmill's token. If not, only the ids in its results tell whose it is.
    keeps_token: ClassVar[bool]

    def __init__(self, batches_url: str) -> None:
        self._batches_url = batches_url

    def batch_url(self, remote_id: str) -> str:
        return f"{self._batches_url}/{path_segment(remote_id)}"

    def for_embeddings(self) -> "BatchApi | None":
        """Return the same API for calls that ask for embeddings, if it takes those."""
        return None

    @abstractmethod
    def encode(self, calls: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
        """Yield the content of a batch, given each call's id and body."""

    def upload(self, content: Path, token: str) -> HttpRequest | None:
        """Return the request that uploads the content, if the API has such a step. It must be free to repeat."""
        return None

    def upload_url(self, upload_id: str) -> str | None:
        """Return the address at which an upload is deleted, if the API has uploads."""
        return None

    @abstractmethod
    def create(self, content: Path, token: str, upload_id: str | None) -> HttpRequest:
        """Return the request that creates the batch. Its response is a batch."""

    def get(self, remote_id: str) -> HttpRequest:
        """Return the request whose response is this batch."""
        return HttpRequest("GET", self.batch_url(remote_id))

    def cancel(self, remote_id: str) -> HttpRequest:
        return HttpRequest("POST", f"{self.batch_url(remote_id)}/cancel")

    @abstractmethod
    def list_page(self, after_id: str | None) -> HttpRequest:
        """Return the request whose response is a page of the account's batches, newest first."""

    @abstractmethod
    def read_batch(self, body: bytes) -> RemoteBatch:
        """Return the batch in the response to `create` or `get`."""

    def read_page(self, body: bytes) -> Page[RemoteBatch]:
        """Return the batches in the response to `list_page`."""
        page = msgspec.json.decode(body, type=Page[Raw])
        return Page([self.read_batch(bytes(batch)) for batch in page.data], page.has_more)

    @abstractmethod
    def read_result(self, line: bytes) -> tuple[str, CallResponse | None]:
        """Return a call's id and its response, which is None if the batch expired or was cancelled before the call."""

    def read_id(self, body: bytes) -> str:
        """Return the id in the response to `upload` or `cancel`."""
        return msgspec.json.decode(body, type=_Identified).id


def path_segment(text: str) -> str:
    return quote(text, safe="")
