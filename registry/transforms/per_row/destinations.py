"""Where a transform's calls go. `workers/backends` has a backend for each type of destination."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from registry.providers.faults import Fault, HeaderLookup
from registry.providers.pricing import Cost
from registry.providers.rate_limits import LimitReader
from registry.providers.replies import Reply

# Takes a response's status, its body as any buffer of bytes, its headers, and the API key that a fault must not quote.
ResponseReader = Callable[[int, Any, HeaderLookup, str | None], Reply | Fault]


def as_reply(data: bytes) -> Reply:
    return Reply(data.decode(), "whole", None)


@dataclass(frozen=True)
class HttpDestination:
    """An address of one of the settings' providers."""

    provider: str
    url: str
    # The most bytes to read of a response, given the worst cost of its call.
    max_reply_bytes: Callable[[Cost], int]
    read_response: ResponseReader
    # Learns the rate limits from the responses.
    limits: LimitReader = field(default_factory=LimitReader, compare=False)


@dataclass(frozen=True)
class LocalDestination:
    """A handler in a pool of subprocesses, as `registry/subprocesses/host.py` describes.

    Equal destinations share a pool.
    """

    # `module:name` of what builds the handler from `options`.
    handler: str
    # JSON.
    options: bytes
    # The most that one call may take.
    seconds: float
    # How many calls one subprocess takes at a time, if its handler is asynchronous.
    concurrency: int = 1
    # The most subprocesses, if that should be fewer than the setting `local_processes`.
    processes: int | None = None
    # Turns the handler's bytes into a reply. It runs on the event loop.
    read_response: Callable[[bytes], Reply | Fault] = as_reply
    limits: ClassVar[LimitReader] = LimitReader()


Destination = HttpDestination | LocalDestination
