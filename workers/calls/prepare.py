"""From claimed rows to calls whose budget is reserved: the steps read, find stored answers and reserve. They block."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.providers.replies import Reply
from registry.queue import chains, over_budget, trials
from registry.queue.outcomes import Claim, Outcome, Wait
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state import leases, progress
from registry.transforms.per_row import triage
from registry.transforms.per_row.stores import AnswerStore
from registry.transforms.per_row.triage import Request
from workers.calls import packing
from workers.calls.batch_router import BatchRouter, Routes
from workers.calls.claims import Claimed
from workers.calls.decisions import Answer
from workers.calls.work import Call, Chunk, PreparedPipeline

# How long a row waits while an enrichment that it reads is not up to date for it.
_UPSTREAM_SECONDS = 0.2


class ReadRows(NamedTuple):
    # The distinct requests of the rows that need an answer, by hash.
    requests: dict[str, Request]
    # Those of the other rows.
    outcomes: Sequence[Outcome] = ()
    bytes_per_row: float = 0
    # For a fallback's chunk: the declared model's stored answers, whose rows are not among `requests`.
    declared_answers: Sequence[Answer] = ()


class Lookup(NamedTuple):
    stored: Sequence[Answer] = ()
    # Another chunk has announced the same request, or this chunk's lease is lost.
    postponed: Sequence[Request] = ()
    missing: Sequence[Request] = ()
    # It knows which of the missing answers a batch is already working on.
    router: BatchRouter | None = None


class ReservedCalls(NamedTuple):
    calls: Sequence[Call] = ()
    # The budget has no room for these now.
    refused: Sequence[Call] = ()
    # The budget could never hold these. Each comes with the reason.
    over_budget: Sequence[tuple[Request, str]] = ()
    # Each comes with the batch that it waits for.
    parked: Sequence[tuple[Request, int | None]] = ()
    # Each comes with what a batch replied in place of a valid answer.
    replied: Sequence[tuple[Request, Reply]] = ()


def read_rows(db: Database, claimed: Claimed, max_bytes: int) -> ReadRows:
    """Read the claimed rows, and build a request for each row whose result is not up to date."""
    if claimed.trial_texts:
        return _trial_rows(claimed.chunk.prepared, claimed.claims, claimed.trial_texts)
    prepared = claimed.chunk.prepared.declared
    with db.transaction() as tx:
        unsettled = chains.unsettled(tx, prepared.pipeline, claimed.claims)
        read = prepared.triage.read(tx, claimed.claims, max_bytes)
        prepared.settler.before_calls(tx, claimed.claims)
        if any(unsettled.values()):
            progress.note_waiting(tx, prepared.pipeline.id)
    requests: list[Request] = []
    outcomes: list[Outcome] = []
    extra_bytes = 0
    for decided in prepared.triage.decide(read, claimed.queue.reconcile_id):
        if not isinstance(decided, Request):
            outcomes.append(decided)
        elif decided.claims[0].grain in unsettled:
            outcomes.append(Wait(decided.claims[0], _UPSTREAM_SECONDS))
        elif extra_bytes >= max_bytes:
            outcomes.append(Wait(decided.claims[0]))
        else:
            requests.append(decided)
            extra_bytes += decided.extra_bytes
    bytes_per_row = max(read.bytes_per_row, extra_bytes / max(1, len(requests)))
    return ReadRows(triage.merged(requests), outcomes, bytes_per_row)


def _trial_rows(prepared: PreparedPipeline, claims: list[Claim], texts: list[list[str]]) -> ReadRows:
    requests, outcomes = [], []
    for claim, its_texts in zip(claims, texts, strict=True):
        decision = prepared.triage.request_for(its_texts, keeps_texts=True)
        if isinstance(decision, Request):
            decision.claims.append(claim)
            requests.append(decision)
        else:
            outcomes.append(decision(claim))
    return ReadRows(triage.merged(requests), outcomes)


def for_fallback(db: Database, fallback: PreparedPipeline, read: ReadRows) -> ReadRows:
    """Turn the requests into the fallback's. Rows that the declared model has answered are left out."""
    with db.transaction() as tx:
        stored = _stored_answers(tx, fallback.declared.store, read.requests) if fallback.declared.store else {}
    builder, requests = fallback.request_builder, {}
    for request in read.requests.values():
        if request.hash not in stored:
            body = builder.single(request.texts or ())
            hash_ = builder.hash(body)
            requests[hash_] = Request(hash_, body, request.texts, request.claims)
    answered = [structs.replace(answer, request_bytes=0, is_of_declared_model=True) for answer in stored.values()]
    return read._replace(requests=requests, declared_answers=answered)


def find_stored_answers(tx: Transaction, settings: Settings, claimed: Claimed, requests: dict[str, Request]) -> Lookup:
    """Announce the requests, so that no other chunk buys them too, and look for their stored answers."""
    chunk = claimed.chunk
    if not leases.fence(tx, [chunk.lease]):
        chunk.mark_lost()
        return Lookup(postponed=list(requests.values()))
    if (store := chunk.prepared.store) is None:
        return Lookup(missing=list(requests.values()))
    # The stored answers are looked up last. An answer that another chunk or a batch stores meanwhile is then seen
    # either as under way or as stored, and is never bought again.
    elsewhere = store.announce(tx, chunk.lease.id, requests)
    ours = [request for request in requests.values() if request.hash not in elsewhere]
    router = BatchRouter(tx, settings, chunk, claimed.queue, ours)
    stored = _stored_answers(tx, store, requests)
    return Lookup(
        stored=list(stored.values()),
        postponed=[requests[hash_] for hash_ in elsewhere if hash_ not in stored],
        missing=[request for request in ours if request.hash not in stored],
        router=router,
    )


def _stored_answers(tx: Transaction, store: AnswerStore, requests: dict[str, Request]) -> dict[str, Answer]:
    return {
        hash_: Answer(hash_, requests[hash_].size, requests[hash_].claims, fields, False)
        for hash_, fields in store.find(tx, requests).items()
    }


def reserve_budget(tx: Transaction, chunk: Chunk, lookup: Lookup) -> ReservedCalls:
    """Build the calls for the missing answers and reserve their worst cost. Stage the calls that go by batch."""
    if lookup.router is None and not lookup.missing:
        return ReservedCalls()
    routes = lookup.router.route(list(lookup.missing)) if lookup.router else Routes(list(lookup.missing))
    calls, unaffordable = _affordable(chunk, packing.calls(chunk, routes.live))
    _reserve(tx, calls)
    reserved = [call for call in calls if call.reservation_id]
    if chunk.prepared.store:
        chunk.announced.extend(request.hash for call in reserved for request in call.requests)
    for_batch, unaffordable_by_batch = _affordable(chunk, routes.for_batch, by_batch=True)
    return ReservedCalls(
        calls=reserved,
        refused=[call for call in calls if not call.reservation_id],
        over_budget=unaffordable + unaffordable_by_batch,
        parked=lookup.router.park(routes, for_batch) if lookup.router else (),
        replied=routes.replied,
    )


def _affordable(
    chunk: Chunk, calls: list[Call], *, by_batch: bool = False
) -> tuple[list[Call], list[tuple[Request, str]]]:
    """Set apart the requests that no day's budget could hold. They would block the head of the queue for ever."""
    affordable = []
    unaffordable = []
    for call in calls:
        if not (ceiling := chunk.prepared.never_fits(call, by_batch=by_batch)):
            affordable.append(call)
        elif len(call.requests) > 1:
            singles = [packing.single(chunk, request) for request in call.requests]
            singles, too_large = _affordable(
                chunk, packing.by_batch(singles) if by_batch else singles, by_batch=by_batch
            )
            affordable += singles
            unaffordable += too_large
        else:
            share = "the backfills' share of " if ceiling.backfills_only else ""
            reason = f"its request of {len(call.body):,} bytes could cost more than all of {share}{ceiling.name}"
            unaffordable.append((call.requests[0], reason))
    return affordable, unaffordable


def reserve_follow_ups(db: Database, calls: Sequence[Call]) -> bool:
    """Reserve budget for calls that follow from earlier calls. Return whether those left without may find room yet."""
    try:
        with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            held = leases.fence(tx, {call.chunk.lease for call in calls})
            for call in calls:
                if call.chunk.lease.id not in held:
                    call.chunk.mark_lost()
            return _reserve(tx, [call for call in calls if not call.chunk.is_lost])
    except BaseException:
        for call in calls:
            call.reservation_id = 0
        raise


def _reserve(tx: Transaction, calls: Sequence[Call]) -> bool:
    """Give a reservation's id to each call that the budgets have room for. Return False if a budget is spent."""
    by_payer: defaultdict[tuple[Chunk, int | None], list[Call]] = defaultdict(list)
    for call in calls:
        by_payer[call.chunk, None if call.is_live else call.requests[0].claims[0].backfill_id].append(call)
    is_spent = False
    for (chunk, backfill_id), its_calls in by_payer.items():
        prepared, worst = chunk.prepared, [call.worst for call in its_calls]
        grant = budgets.reserve(
            tx, prepared.pipeline, prepared.ceilings, worst, backfill_id=backfill_id, lease_id=chunk.lease.id
        )
        if grant.reservation:
            chunk.reservations.append(grant.reservation)
        if grant.refusal is not None:
            over_budget.pause(tx, prepared.pipeline, grant.refusal)
            is_spent = True
            if prepared.trial_id:
                trials.fail(tx, prepared.trial_id, grant.refusal.reason)
        for call in its_calls[: grant.count]:
            call.reservation_id = grant.reservation_id
    return not is_spent
