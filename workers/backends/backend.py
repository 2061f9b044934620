"""The interface of what makes a worker's calls: a provider's HTTP API, or a pool of subprocesses."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Generic, TypeVar

from registry.providers.faults import Fault
from registry.providers.pricing import Cost
from registry.providers.replies import Reply

D = TypeVar("D")

# This bounds the sockets of one process, whatever the providers allow.
MAX_CALLS_IN_FLIGHT = 4000


class Backend(ABC, Generic[D]):
    """Makes the calls to one type of destination, for all pipelines of a worker. It runs on the event loop."""

    @abstractmethod
    def send(self, destination: D, body: bytes, worst: Cost) -> Awaitable[Reply | Fault]:
        """Make one call, whose cost is at most `worst`. A failure is returned, and not raised."""

    def slots(self, destination: D) -> int:
        """Return how many of a pipeline's calls this worker should have in flight at most."""
        return MAX_CALLS_IN_FLIGHT

    @abstractmethod
    async def close(self) -> None:
        """Release the connections or processes."""
