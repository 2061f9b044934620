"""Putting a chunk's calls into batches. Their grains are then parked in the ledger until the batch ends."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.errors import RowmillError
from registry.plans.plan import Plan
from registry.providers.dialects import dialect_of
from registry.providers.pricing import Cost
from registry.providers.replies import Ending
from registry.settings.model import Provider, Settings
from registry.spend import budgets
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

# What stands around a request's body in a batch.
_ENVELOPE_BYTES = 160
# A run marks no more while this many of its grains are parked, so that the ledger stays small.
MAX_PARKED = 200_000
# A request that has failed in this many batches is made as a live call, whose failures can be judged.
MAX_FAILURES = 3


class BatchRequest(NamedTuple):
    # One, or those of a pack.
    hashes: list[str]
    body: bytes
    worst: Cost
    failures: int


class BatchLocation(Struct, frozen=True):
    """Of a request that is in a batch, or that came back from one without a valid answer."""

    hash: str
    batch_id: int | None
    failures: int
    reply: str | None
    ending: Ending | None


class _Filling(Struct, frozen=True):
    id: int
    calls: int
    bytes: int


def is_offered(provider: Provider) -> bool:
    return dialect_of(provider).batch_api() is not None


def require_offered(settings: Settings, plan: Plan) -> None:
    if not plan.recipe.costs_money:
        raise RowmillError("--batch is for a pipeline that calls a model")
    if not is_offered(provider := settings.provider(plan.question.provider)):
        name = plan.question.provider
        raise RowmillError(f"--batch needs the API of OpenAI or Anthropic, and the provider {name} has {provider.api}")


def find(tx: Transaction, hashes: list[str]) -> dict[str, BatchLocation]:
    """What a batch has left behind is told only once.

    Look for stored answers after this, not before: an answer is stored as its request leaves the batch.
    """
    return {found.hash: found for found in tx.all(BatchLocation, sql("find"), hashes=as_json(hashes))}


class Stager:
    def __init__(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, limits: Sequence[budgets.Ceiling], run_id: int
    ) -> None:
        self._tx, self._pipeline, self._limits, self._run_id = tx, pipeline, limits, run_id
        self._environment = settings.environment
        provider = settings.provider(pipeline.deployed.question.provider)
        api = dialect_of(provider).batch_api()
        assert api
        self._most_bytes = api.max_bytes
        self._most_calls = min(api.max_calls, provider.max_batch_requests or api.max_calls)
        tx.run(sql("take_turn"), run=run_id)

    def stage(self, requests: Sequence[BatchRequest]) -> list[int | None]:
        """For each request, the batch that its grains wait for. That is its own, or one whose end will make room.

        It is None where the budget is spent.
        """
        tx = self._tx
        placed: list[int | None] = []
        room = tx.value(sql("room"), run=self._run_id)
        wanted = requests[: None if room is None else max(0, room)]
        while len(placed) < len(wanted):
            batch = self._filling()
            rest = wanted[len(placed) :]
            fitting = self._fitting(batch, rest)
            count = self._add(batch, fitting) if fitting else 0
            placed += [batch.id] * count
            if count < len(fitting):
                tx.run(sql("drop_if_empty"), id=batch.id)
                break
            if len(fitting) < len(rest):
                tx.run(sql("seal"), id=batch.id)
        left = len(requests) - len(placed)
        return placed + [tx.value(sql("await_room"), run=self._run_id) if left else None] * left

    def count_parked(self, grains_by_batch: Mapping[int, int]) -> None:
        self._tx.run(sql("count_parked"), run=self._run_id, counts=as_json(grains_by_batch), most=MAX_PARKED)

    def _filling(self) -> _Filling:
        pipeline = self._pipeline
        values = {"run": self._run_id, "since": pipeline.question_since}
        return self._tx.first(_Filling, sql("filling"), **values) or self._tx.one(
            _Filling,
            sql("open"),
            id=pipeline.id,
            name=pipeline.name,
            environment=self._environment,
            question=as_json(pipeline.deployed.question),
            **values,
        )

    def _fitting(self, batch: _Filling, requests: Sequence[BatchRequest]) -> Sequence[BatchRequest]:
        size = batch.bytes
        for count, request in enumerate(requests):
            size += len(request.body) + _ENVELOPE_BYTES
            if batch.calls + count and (size > self._most_bytes or batch.calls + count >= self._most_calls):
                return requests[:count]
        return requests

    def _add(self, batch: _Filling, requests: Sequence[BatchRequest]) -> int:
        """As many as the budgets allow."""
        worst = [request.worst for request in requests]
        grant = budgets.reserve(
            self._tx, self._pipeline, self._limits, worst, backfill_id=self._run_id, batch_id=batch.id
        )
        if funded := requests[: grant.count]:
            rows = [
                {"request_hash": hash_, "call": request.hashes[0], "position": position, "failures": request.failures}
                | ({} if position else {"body": request.body.decode(), "worst": request.worst})
                for request in funded
                for position, hash_ in enumerate(request.hashes)
            ]
            size = sum(len(request.body) + _ENVELOPE_BYTES for request in funded)
            self._tx.run(sql("add"), id=batch.id, rows=as_json(rows), calls=len(funded), bytes=size)
        return grant.count
