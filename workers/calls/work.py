"""What travels through a lane. A chunk's rows become asks, one for each distinct request, and asks become calls."""

from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct, structs

from registry.providers.bounds import ReplyBounds
from registry.providers.dialects import dialect_of
from registry.providers.pricing import Cost, Pricing
from registry.settings.model import Settings
from registry.spend import budgets
from registry.spend.prices import pricing_for
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.chat.answers import AnswerReader
from registry.transforms.chat.requests import PACK_BYTES, Requests
from registry.transforms.chat.settlement import Settler
from registry.transforms.chat.triage import Request, Triage


class PreparedPipeline:
    """One revision of a pipeline, made ready to run. Raises RowmillError if this worker's settings cannot run it."""

    def __init__(self, settings: Settings, pipeline: Pipeline, trial_id: int | None = None) -> None:
        self.pipeline = pipeline
        self.trial_id = trial_id
        # That of the PostgreSQL server which it was read from. After a failover, its revision may mean another plan.
        self.server_started_at: datetime | None = None
        self.plan = pipeline.deployed
        self.recipe = self.plan.question
        self.provider = settings.provider(self.recipe.provider)
        self.pricing = pricing_for(settings, self.plan)
        self.batch_pricing = Pricing(self.provider, self.recipe.model, by_batch=True)
        self.ceilings = budgets.ceilings(settings, pipeline)
        dialect = dialect_of(self.provider)
        self.url = dialect.url(self.recipe.model)
        self.request_builder = Requests(self.recipe, self.provider)
        self.answers = AnswerReader(self.recipe.outputs)
        self.bounds = ReplyBounds(self.recipe.form)
        self.mark_for_cache = dialect.cache_marker(self.recipe.form)
        self.triage = Triage(settings, pipeline, self.request_builder)
        self.settler = Settler(pipeline)
        # Where not even a request without a row fits, the budget is simply spent.
        least = self.pricing.worst(self.request_builder.fixed_bytes, self.request_builder.cap)
        self._by_size = [c for c in self.ceilings if c.measure != "calls" and getattr(least, c.measure) <= c.limit]

    def never_fits(self, call: "Call") -> budgets.Ceiling | None:
        """The ceiling that this one call could pass by itself, on any day."""
        for ceiling in self._by_size:
            if getattr(call.worst, ceiling.measure) > ceiling.limit and not (ceiling.backfills_only and call.is_live):
                return ceiling
        return None


@dataclass(eq=False, slots=True)
class Chunk:
    lease: Lease
    prepared: PreparedPipeline
    # Claims and reserved calls that have not reached the outbox. The lease ends with the last of them.
    open: int
    # Taken while the breaker is open, to learn whether it may close.
    is_probe: bool = False
    # A probe with no rows: after an outage or a set-up fault, a minimal request tells as much and risks no row.
    tests_the_provider: bool = False
    has_suspects: bool = False
    # The lease was taken over, so nothing more is started under it.
    is_lost: bool = False
    # The hashes of its requests, and what it has reserved. A failover may lose PostgreSQL's record of both.
    announced: list[str] = field(default_factory=list)
    reservations: list[budgets.Reservation] = field(default_factory=list)


class Call(Struct, gc=False):
    chunk: Chunk
    # One, or several in a pack, or none in a probe.
    requests: list[Request]
    body: bytes
    worst: Cost
    is_live: bool
    is_repair: bool = False
    reservation_id: int = 0
    queued_at: float = 0
    # From a pack that failed. Given back, it would be packed and paid for again.
    is_split: bool = False
    # How often the provider has answered it with 429.
    refusals: int = 0


def single(chunk: Chunk, request: Request, repair: bytes | None = None) -> Call:
    prepared, body = chunk.prepared, repair or request.body
    worst = prepared.pricing.worst(len(body), prepared.request_builder.cap)
    return Call(chunk, [request], body, worst, request.claims[0].live, repair is not None)


def split_off(chunk: Chunk, request: Request) -> Call:
    return structs.replace(single(chunk, request), is_split=True)


def packed(chunk: Chunk, requests: list[Request]) -> Call:
    if len(requests) == 1:
        return single(chunk, requests[0])
    prepared = chunk.prepared
    body = prepared.request_builder.pack({id_: request.texts or () for id_, request in by_pack_id(requests).items()})
    worst = prepared.pricing.worst(len(body), prepared.request_builder.pack_cap(len(requests)))
    return Call(chunk, requests, body, worst, requests[0].claims[0].live)


def calls(chunk: Chunk, requests: list[Request]) -> list[Call]:
    """A row that has failed before travels alone, so that it cannot take a pack down with it."""
    most = chunk.prepared.plan.limits.rows_per_call
    if most == 1:
        return [single(chunk, request) for request in requests]
    packs: list[list[Request]] = []
    size = 0
    previous = None
    for request in requests:
        claim = request.claims[0]
        company = None if claim.attempts or claim.crashes or claim.has_letter else claim.live
        size += len(request.body)
        if company is None or company != previous or len(packs[-1]) == most or size > PACK_BYTES:
            packs.append([])
            size = len(request.body)
        packs[-1].append(request)
        previous = company
    return [packed(chunk, pack) for pack in packs]


def by_pack_id(requests: list[Request]) -> dict[str, Request]:
    return {Requests.pack_id(request.hash, position): request for position, request in enumerate(requests)}


def probe(chunk: Chunk, body: bytes | None = None) -> Call:
    prepared = chunk.prepared
    body = body or prepared.request_builder.probe()
    return Call(chunk, [], body, prepared.pricing.worst(len(body), prepared.request_builder.cap), True)
