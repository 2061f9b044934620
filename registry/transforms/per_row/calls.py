"""The interface between a per-row transform and the executor: how calls are made, and how their replies are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from registry.plans.recipes import Output
from registry.providers.faults import Fault
from registry.providers.pricing import NOTHING, Cost, Pricing
from registry.providers.replies import Reply
from registry.queue.outcomes import Stage
from registry.settings.providers import Provider
from registry.spend.raised_bounds import RaisedBound
from registry.state.counters import CallOutcome
from registry.transforms.per_row.answers import AnswerReader, Fields, Refiner, parse_json
from registry.transforms.per_row.destinations import Destination
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.triage import Request


class Repair(Struct):
    """The answer is not valid. This body asks for it again."""

    body: bytes


class Unanswerable(Struct):
    """The row becomes a dead letter, because asking again would most likely give the same reply."""

    stage: Stage
    error: str
    raw_answer: str | None = None
    # The outcome under which the call is counted.
    outcome: CallOutcome = "invalid"


# What a reply holds for one row. A fault is the row's own, and is retried.
RowResult = Fields | Repair | Unanswerable | Fault


class CallFormat(ABC):
    """Builds the calls of one plan and reads their replies, without I/O. Subclasses set the bare attributes.

    A call holds one request, or several in a pack, or none in a probe.
    """

    requests: RequestBuilder
    destination: Destination
    # The limits that hold for all pipelines that name the recipe's provider.
    provider: Provider
    # None if the calls cannot go into a provider's batch.
    batch_pricing: Pricing | None = None
    # Marks a body for the provider's prompt cache.
    mark_for_cache: Callable[[bytes], bytes] | None = None
    # Returns a body whose files are checked and complete. It blocks, and is set only if requests may hold files.
    complete_files: Callable[[bytes], bytes | Fault] | None = None
    # The most requests in a pack, and the most bytes that their bodies may add up to. Both are read for each chunk.
    rows_per_call = 1
    pack_bytes = 200_000
    # A pack that fails is tried as two halves, and not row by row. Rows that have failed before may then share a pack.
    halves_packs = False
    # How often replies have raised what `worst` gives. A call that was built before the last time is built again.
    worst_raises = 0
    # The bounds that this worker has raised after a bill, until it sees that the database holds them too.
    unshared_bounds: frozenset[RaisedBound] = frozenset()

    def __init__(self, outputs: Sequence[Output], answers: AnswerReader | None = None) -> None:
        self._outputs = outputs
        self.answers = answers or AnswerReader(outputs)

    @abstractmethod
    def pack(self, requests: Sequence[Request]) -> bytes:
        """Return one body for two or more requests."""

    def size_of(self, body: bytes) -> int:
        """Return a body's size for `worst`: its bytes, with the most tokens of each file in place of the file's."""
        return len(body)

    def least_size(self) -> int:
        """Return the size of an ordinary request apart from its row's text."""
        return self.requests.fixed_bytes

    @abstractmethod
    def worst(self, body_bytes: int, rows: int) -> Cost:
        """Return the most that a call of this size can cost. A probe and a repair count as one row."""

    def adopt(self, bounds: Sequence[RaisedBound]) -> None:
        """Raise what `worst` gives to the bounds that any worker has raised after a bill."""
        return

    def worst_by_batch(self, body_bytes: int, rows: int) -> Cost:
        """Return the same for a call in a batch."""
        assert self.batch_pricing, "only a format that has batches stages requests"
        return self.batch_pricing.worst(body_bytes, self.worst(body_bytes, rows).output_tokens)

    def outgoing(self, body: bytes, worst: Cost) -> bytes:
        """Return the bytes to send for a call that has reserved `worst`."""
        return self.requests.outgoing(body)

    def unsendable(self, body: bytes) -> Fault | None:
        """Return why a call is not worth making, if that can be told from its body."""
        return None

    @abstractmethod
    def checked(self, worst: Cost, result: Reply | Fault) -> tuple[Reply | Fault, Cost]:
        """Return the result as far as it can be believed, and what the call is billed."""

    @abstractmethod
    def read(self, request: Request, reply: Reply, is_repair: bool) -> RowResult:
        """Read the reply to a call for one request. An exception makes the row a dead letter."""

    @abstractmethod
    def read_pack(self, requests: Sequence[Request], reply: Reply) -> Sequence[RowResult | None]:
        """Read the reply to a pack, in the order of its requests. A request with None gets a call of its own."""

    def read_stored(self, text: str) -> Fields:
        """Read an answer that was stored as the JSON of its fields. Raises BadAnswer."""
        return self.answers.read(parse_json(text))

    def refiner(self) -> Callable[[Fields], list[Any]]:
        """Return a function that gives an answer's column values or raises BadAnswer. It stays on one thread."""
        return Refiner(self._outputs)


class LocalCallFormat(CallFormat, ABC):
    """The format of calls that run on the worker's own machine. They have no price and no limit across pipelines."""

    # No request is sent to this address.
    provider = Provider(base_url="http://local.invalid", max_concurrency=1_000_000)
    pack_bytes = 4_000_000

    def worst(self, body_bytes: int, rows: int) -> Cost:
        return Cost(calls=1)

    def checked(self, worst: Cost, result: Reply | Fault) -> tuple[Reply | Fault, Cost]:
        if isinstance(result, Fault):
            return result, Cost(calls=1, failed_calls=1) if result.sent else NOTHING
        return result, worst

    def pack(self, requests: Sequence[Request]) -> bytes:
        """Return the bodies, one on each line."""
        return b"\n".join([request.body for request in requests])

    def read(self, request: Request, reply: Reply, is_repair: bool) -> RowResult:
        """A single request is a pack of one, which must have a result."""
        (result,) = self.read_pack([request], reply)
        assert result is not None
        return result
