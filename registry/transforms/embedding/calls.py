"""The calls of an embedding transform: to a provider, or to a local model in a subprocess."""

from abc import ABC
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, cast

from msgspec import Struct, json, structs

from registry.plans.encoders import PinnedEncoder
from registry.plans.plan import Plan
from registry.providers.embeddings import FLOAT_BYTES, VectorReply, flaw
from registry.providers.faults import Fault
from registry.providers.pricing import Cost, Pricing
from registry.providers.rate_limits import LimitReader
from registry.providers.replies import Reply
from registry.settings.model import Settings
from registry.spend.bills import bill
from registry.spend.prices import pricing_for
from registry.transforms.embedding.requests import PassageRequest, PassageRequests
from registry.transforms.per_row.answers import Fields
from registry.transforms.per_row.calls import CallFormat, LocalCallFormat, RowResult
from registry.transforms.per_row.destinations import HttpDestination, LocalDestination
from registry.transforms.per_row.triage import Request

_LOCAL_SECONDS = 600
_NO_VECTOR = Fault("transient", "the reply holds no vector for the text")


class Embedded(Struct, gc=False):
    """The result of a row's request."""

    request: PassageRequest
    # The good vectors that the call bought, by the hashes of their passages.
    vectors: dict[str, bytes]
    # What is wrong with another of its vectors. The row then becomes a dead letter, and the good ones are kept.
    flaw: str | None = None


def as_fields(embedded: Embedded) -> Fields:
    return {"embedded": embedded}


def embedded_in(fields: Fields) -> Embedded:
    return cast(Embedded, fields["embedded"])


class _EmbeddingCalls(CallFormat, ABC):
    requests: PassageRequests
    halves_packs = True

    def __init__(self, plan: Plan, requests: PassageRequests) -> None:
        super().__init__([])
        self.requests = requests
        self._dimensions = plan.embedding.embedder.known_dimensions
        self.rows_per_call = requests.texts_per_pack(plan)
        self.pack_bytes = requests.max_bytes

    def pack(self, requests: Sequence[Request]) -> bytes:
        return b"[%b]" % b",".join([request.body[1:-1] for request in requests])

    def read(self, request: Request, reply: Reply, is_repair: bool) -> RowResult:
        return self.read_pack([request], reply)[0] or _NO_VECTOR

    def read_pack(self, requests: Sequence[Request], reply: Reply) -> Sequence[RowResult | None]:
        vectors = iter(cast(VectorReply, reply).for_texts(sum([request.parts for request in requests])))
        return [self._result(cast(PassageRequest, request), islice(vectors, request.parts)) for request in requests]

    def _result(self, request: PassageRequest, vectors: Iterable[bytes | None]) -> Fields | None:
        embedded, is_missing = Embedded(request, {}), False
        for hash_, vector in zip(request.wanted, vectors, strict=True):
            if vector is None:
                is_missing = True
            elif problem := flaw(vector, self._dimensions):
                embedded.flaw = problem
            else:
                embedded.vectors[hash_] = vector
        if is_missing and not embedded.vectors:
            return None
        request.is_partial |= is_missing
        return as_fields(embedded)

    def refiner(self) -> Callable[[Fields], list[Any]]:
        return lambda fields: [embedded_in(fields)]


class ProviderCalls(_EmbeddingCalls):
    def __init__(self, settings: Settings, plan: Plan, requests: PassageRequests) -> None:
        super().__init__(plan, requests)
        recipe, api = plan.embedding, requests.api
        assert api and api.url
        self.provider = settings.provider(recipe.provider)
        self._pricing = pricing_for(settings, plan)
        if api.batch_api():
            self.batch_pricing = Pricing(self.provider, recipe.model, by_batch=True)
        self.destination = HttpDestination(
            recipe.provider, api.url, api.max_reply_bytes, api.read_response, LimitReader(self.provider)
        )

    def worst(self, body_bytes: int, rows: int) -> Cost:
        return self._pricing.worst(body_bytes, 0)

    def checked(self, worst: Cost, result: Reply | Fault) -> tuple[Reply | Fault, Cost]:
        result = with_credible_usage(worst, result)
        billed = bill(self._pricing, worst, result)
        if isinstance(result, VectorReply) and (fault := wrong_length(result, self._dimensions)):
            return fault, billed
        return result, billed


def with_credible_usage(worst: Cost, result: Reply | Fault) -> Reply | Fault:
    """Drop a usage that cannot be true. A server may add a few tokens of its own to each text, but no more."""
    if isinstance(result, Reply) and result.tokens and not 0 < result.tokens[0] <= 4 * worst.input_tokens:
        return structs.replace(result, tokens=None)
    return result


def wrong_length(reply: VectorReply, dimensions: int | None) -> Fault | None:
    """If no vector has the declared length, the declaration may be at fault and not the rows. A probe then tells."""
    if not dimensions or not reply.vectors:
        return None
    if any(len(vector) == dimensions * FLOAT_BYTES for vector in reply.vectors.values()):
        return None
    given = len(next(iter(reply.vectors.values()))) // FLOAT_BYTES
    summary = f"the model gives vectors of {given:,} dimensions, and the declaration asks for {dimensions:,}"
    return Fault("rejected", f"{summary}; correct or remove dimensions")


class LocalCalls(_EmbeddingCalls, LocalCallFormat):
    def __init__(self, plan: Plan, requests: PassageRequests, encoder: PinnedEncoder) -> None:
        super().__init__(plan, requests)
        # ONNX Runtime uses every core from one process, which then holds the only copy of the weights.
        self.destination = LocalDestination(
            "registry.transforms.embedding.local_handler:EncoderHandler",
            json.encode(encoder),
            _LOCAL_SECONDS,
            processes=1,
            read_response=_reader_of(encoder.dimensions),
        )

    def worst(self, body_bytes: int, rows: int) -> Cost:
        """Each row counts as a call, as it does for a Python function."""
        return Cost(calls=rows)


@cache
def _reader_of(dimensions: int) -> Callable[[bytes], Reply]:
    """Return the same function for the same length, because only equal destinations share a subprocess."""
    return partial(_read_rows, dimensions * FLOAT_BYTES)


def _read_rows(size: int, data: bytes) -> Reply:
    vectors = {index: data[at : at + size] for index, at in enumerate(range(0, len(data), size))}
    return VectorReply("", "whole", None, vectors=vectors, is_indexed=False)
