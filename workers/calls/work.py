"""The values that pass between the steps of `executor.py`.

A chunk holds claims on rows. Its rows become requests, one for each distinct body, and requests become calls.
"""

from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from registry.providers.pricing import Cost
from registry.settings.model import Settings
from registry.spend import budgets
from registry.spend.provenance import Provenance
from registry.spend.reservations import Reservation
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.triage import Request
from registry.transforms.registered import per_row_transform_of


class PreparedPipeline:
    """One revision of a pipeline, made ready to run. Raises RowmillError if this worker's settings cannot run it."""

    def __init__(
        self, settings: Settings, pipeline: Pipeline, server_started_at: datetime | None, trial_id: int | None = None
    ) -> None:
        self.pipeline = pipeline
        # The same revision with its declared model. It is another object only for a fallback.
        self.declared = self
        # The `provider/model` of a fallback, and None for the declared model.
        self.fallback_name: str | None = None
        self._fallbacks: dict[int, PreparedPipeline] = {}
        self.trial_id = trial_id
        # Identifies the server that the pipeline was read from. After a failover, its revision may mean another plan.
        self.server_started_at = server_started_at
        self.plan = pipeline.deployed
        self.recipe = self.plan.per_row
        transform = per_row_transform_of(self.plan)
        self.format = transform.call_format(settings)
        self.provider = self.format.provider
        self.request_builder = self.format.requests
        self.store = transform.answer_store(pipeline, self.format, is_trial=trial_id is not None)
        # Whether a flush puts each new answer into the table `answers`.
        self.stores_answers = self.store is not None and not self.store.keeps_only_unwritten
        self.ceilings = budgets.ceilings(settings, pipeline)
        self.triage = transform.triage(settings, pipeline, self.request_builder)
        self.settler = transform.settler(pipeline)
        self._size_ceilings = [ceiling for ceiling in self.ceilings if ceiling.measure != "calls"]

    def fallback(self, settings: Settings, position: int) -> "PreparedPipeline":
        """Return this revision with a fallback model in place of the declared one. Raises RowmillError."""
        if position not in self._fallbacks:
            prepared = PreparedPipeline(settings, self.pipeline.asking_fallback(position), self.server_started_at)
            prepared.declared, prepared.fallback_name = self, self.plan.fallbacks[position - 1]
            self._fallbacks[position] = prepared
        return self._fallbacks[position]

    def never_fits(self, call: "Call", *, by_batch: bool) -> budgets.Ceiling | None:
        """Return a ceiling that this call alone could exceed, even on a day with no other spend.

        If not even a request without a row fits under a ceiling, the budget is simply spent, and no row is to blame.
        What such a request reserves can rise while the pipeline runs.
        """
        for ceiling in self._size_ceilings:
            if getattr(call.worst, ceiling.measure) > ceiling.limit and not (ceiling.backfills_only and call.is_live):
                worst = self.format.worst_by_batch if by_batch else self.format.worst
                if getattr(worst(self.format.least_size(), 1), ceiling.measure) <= ceiling.limit:
                    return ceiling
        return None


@dataclass(eq=False, slots=True)
class Chunk:
    """The rows that a worker has claimed under one lease."""

    lease: Lease
    prepared: PreparedPipeline
    # It was taken while the breaker was open, to learn whether the breaker may close.
    is_probe: bool = False
    # It is a probe with no rows. After an outage or a set-up fault, a minimal request tells as much and risks no row.
    tests_the_provider: bool = False
    # It holds rows that were in flight when workers crashed.
    has_suspects: bool = False
    is_lost: bool = False
    # `CallFormat.worst_raises` before its calls were built.
    worst_raises: int = 0
    # The hashes of the requests that it has announced, and its reservations. A failover may lose the record of both.
    announced: list[str] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)

    @property
    def pipeline_id(self) -> int:
        return self.prepared.pipeline.id

    @property
    def fallback(self) -> int:
        """The position of the fallback model that its calls go to, or 0 for the declared model."""
        return self.prepared.pipeline.asked_fallback

    @property
    def may_ask_student(self) -> bool:
        """A trial shows the model's answers, and a probe must make a call."""
        return self.prepared.plan.distill is not None and not (self.is_probe or self.prepared.trial_id)

    def mark_lost(self) -> None:
        """Note that the lease is no longer good, so that no further call starts under it."""
        self.is_lost = True


class Call(Struct, gc=False):
    """One request to a backend. It belongs to one step at a time."""

    chunk: Chunk
    # One request, or several in a pack, or none in a probe.
    requests: list[Request]
    body: bytes
    # The most that it can cost, which is what is reserved for it.
    worst: Cost
    is_live: bool
    # It shows the model its invalid answer, and asks for a valid one.
    is_repair: bool = False
    # 0 until budget is reserved for it, and again once its receipt is recorded.
    reservation_id: int = 0
    queued_at: float = 0
    # It was split off a pack that failed. If it were given back, it would be packed and paid for again.
    is_split: bool = False
    # How often the provider has answered it with 429.
    refusals: int = 0
    # For a repair, the call that gave the invalid answer.
    repaired: Provenance | None = None

    @property
    def is_probe(self) -> bool:
        return not self.requests

    @property
    def is_fresh(self) -> bool:
        """Whether it can be given back without losing an invalid answer that was paid for, or a probe's verdict."""
        return bool(self.requests) and not self.is_repair
