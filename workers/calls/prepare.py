"""From an offer to calls that are paid for in advance. All of this blocks, and runs on a database thread."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import structs

from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.errors import RowmillError
from registry.providers.replies import Reply
from registry.queue import breaker, chains, chunks, trials
from registry.queue.chunks import QueueState
from registry.queue.outcomes import Claim, Outcome, Wait
from registry.spend import answers, budgets
from registry.state import leases, pipelines
from registry.transforms.chat import triage
from registry.transforms.chat.answers import BadAnswer, Fields, parse_json
from registry.transforms.chat.triage import Request
from workers.batches.router import BatchRouter
from workers.calls import work
from workers.calls.work import Call, Chunk, PreparedPipeline

_UPSTREAM_SECONDS = 0.2


class Opened(NamedTuple):
    chunk: Chunk
    claims: list[Claim]
    situation: QueueState
    # A trial's rows have been read already.
    requests: list[Request] | None = None


@dataclass
class ChunkRows:
    outcomes: list[Outcome] = field(default_factory=list)
    # Of the rows that were read.
    bytes_per_row: float = 0
    known: list[tuple[Request, Fields]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    # Another chunk is asking the same, or the budget has no room.
    asked_elsewhere: list[Request] = field(default_factory=list)
    unfunded: list[Call] = field(default_factory=list)
    over_budget: list[tuple[Request, str]] = field(default_factory=list)
    # Each with the batch that it waits for, or with what a batch replied in place of a valid answer.
    parked: list[tuple[Request, int | None]] = field(default_factory=list)
    replied: list[tuple[Request, Reply]] = field(default_factory=list)


def open_chunk(
    db: Database,
    holder: str,
    offer_id: int,
    pipeline_id: int,
    prepared: PreparedPipeline | None,
    rows: int,
    suspects: bool,
) -> Opened | None:
    """The claims are committed before any row is read, so that a row that kills this process is counted for it."""
    settings = db.settings
    with db.transaction() as tx:
        lease = leases.take(tx, offer_id, holder, settings.lease_seconds)
        if lease is None:
            return None
        if prepared and prepared.server_started_at != lease.server_started_at:
            prepared = None
        found = chunks.queue_state(tx, pipeline_id)
        may_call = found.may_call and found.environment == settings.environment
        probe = None if found.may_call else breaker.take_probe(tx, settings, pipeline_id)
        if (may_call or probe) and (prepared := _current(tx, db, pipeline_id, prepared, found)):
            prepared.server_started_at = lease.server_started_at
            claims = []
            if not probe:
                claims = chunks.claim(tx, pipeline_id, lease, found, rows, suspects=suspects)
            elif probe.takes_a_row:
                claims = chunks.claim(
                    tx, pipeline_id, lease, found, 1, suspects=suspects, newest=probe.takes_the_newest
                )
            if claims or (probe and probe.cause != "dead_letters"):
                has_suspects = any(claim.crashes >= chunks.SUSPECT_CRASHES for claim in claims[:1])
                return Opened(Chunk(lease, prepared, len(claims), bool(probe), not claims, has_suspects), claims, found)
            if probe and not found.has_pending:
                breaker.close(tx, prepared.pipeline)
        leases.end(tx, [lease.id])
    return None


def _current(
    tx: Transaction, db: Database, pipeline_id: int, prepared: PreparedPipeline | None, found: QueueState
) -> PreparedPipeline | None:
    if prepared and prepared.pipeline.revision == found.revision:
        return prepared
    pipeline = pipelines.by_id(tx, pipeline_id)
    assert pipeline, "the lease keeps it from being deleted"
    try:
        return PreparedPipeline(db.settings, pipeline)
    except RowmillError as error:
        breaker.open_(tx, db.settings, pipeline, "setup", f"on a worker, {error}")
        return None


def open_trial(db: Database, holder: str, offer_id: int, pipeline_id: int) -> Opened | None:
    with db.transaction() as tx:
        lease = leases.take(tx, offer_id, holder, db.settings.lease_seconds)
        if lease is None:
            return None
        trial, pipeline = trials.leased(tx, lease), pipelines.by_id(tx, pipeline_id)
        if trial and pipeline and (rows := trials.due(tx, trial.id)):
            try:
                # No revision is 0, so nothing that befalls the trial can pause or block the pipeline.
                prepared = PreparedPipeline(
                    db.settings, structs.replace(pipeline, plan=trial.plan, revision=0), trial.id
                )
            except RowmillError as error:
                trials.fail(tx, trial.id, f"on a worker, {error}")
            else:
                claims = [Claim(lease, row.grain, True, None, "inputs", row.attempts, 0) for row in rows]
                bodies = [prepared.request_builder.single(row.texts) for row in rows]
                requests = [
                    Request(prepared.request_builder.hash(body), body, row.texts, [claim])
                    for row, body, claim in zip(rows, bodies, claims, strict=True)
                ]
                return Opened(
                    Chunk(lease, prepared, len(claims)), claims, chunks.queue_state(tx, pipeline.id), requests
                )
        leases.end(tx, [lease.id])
    return None


def prepare(db: Database, opened: Opened, total_bytes: int) -> ChunkRows:
    chunk, prepared, chunk_rows = opened.chunk, opened.chunk.prepared, ChunkRows()
    requests = triage.merged(opened.requests or _read(db, opened, total_bytes, chunk_rows))
    if not requests:
        return chunk_rows

    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        if not leases.fence(tx, [chunk.lease]):
            chunk.is_lost = True
            chunk_rows.asked_elsewhere = list(requests.values())
            return chunk_rows
        elsewhere = answers.ask(tx, chunk.lease.id, list(requests))
        detour = BatchRouter(
            tx, db.settings, chunk, opened.situation, [ask for ask in requests.values() if ask.hash not in elsewhere]
        )
        chunk_rows.known = _known(tx, prepared, requests)
        chunk_rows.asked_elsewhere = [requests.pop(hash_) for hash_ in elsewhere if hash_ in requests]
        routes = detour.route(list(requests.values()))
        calls = _affordable(chunk, work.calls(chunk, routes.live), chunk_rows)
        reserve(tx, calls)
        chunk.announced = [ask.hash for call in calls if call.reservation_id for ask in call.requests]
        chunk_rows.parked = detour.park(routes, _affordable(chunk, routes.for_batch, chunk_rows))
        chunk_rows.replied = routes.replied
    for call in calls:
        (chunk_rows.calls if call.reservation_id else chunk_rows.unfunded).append(call)
    return chunk_rows


def _read(db: Database, opened: Opened, total_bytes: int, chunk_rows: ChunkRows) -> list[Request]:
    """The rows that need an answer. The others' outcomes are noted."""
    prepared = opened.chunk.prepared
    with db.transaction() as tx:
        unsettled = chains.unsettled(tx, prepared.pipeline, opened.claims)
        read = prepared.triage.read(tx, opened.claims, total_bytes)
    chunk_rows.bytes_per_row = read.bytes_per_row
    requests = []
    for decided in prepared.triage.decide(read, opened.situation.reconcile_id):
        if not isinstance(decided, Request):
            chunk_rows.outcomes.append(decided)
        elif decided.claims[0].grain in unsettled:
            chunk_rows.outcomes.append(Wait(decided.claims[0], _UPSTREAM_SECONDS))
        else:
            requests.append(decided)
    return requests


def _known(tx: Transaction, prepared: PreparedPipeline, requests: dict[str, Request]) -> list[tuple[Request, Fields]]:
    """Takes out the asks whose answer is stored."""
    forced = {hash_: ask.claims[0].grain for hash_, ask in requests.items() if ask.claims[0].force == "answers"}
    stored = answers.stored(tx, [hash_ for hash_ in requests if hash_ not in forced])
    known = []
    for hash_, text in (stored | answers.stored_since_marked(tx, prepared.pipeline.id, forced)).items():
        try:
            fields = prepared.answers.read(parse_json(text))
        except BadAnswer:
            continue  # The column has been narrowed since.
        known.append((requests.pop(hash_), fields))
    return known


def _affordable(chunk: Chunk, calls: list[Call], chunk_rows: ChunkRows) -> list[Call]:
    """A call that no day's budget could hold would stand at the head of the queue for ever."""
    kept = []
    for call in calls:
        if not (ceiling := chunk.prepared.never_fits(call)):
            kept.append(call)
        elif len(call.requests) > 1:
            kept += _affordable(chunk, [work.single(chunk, ask) for ask in call.requests], chunk_rows)
        else:
            share = "the backfills' share of " * ceiling.backfills_only
            fault = f"its request of {len(call.body):,} bytes could cost more than all of {share}{ceiling.name}"
            chunk_rows.over_budget.append((call.requests[0], fault))
    return kept


def fund(db: Database, calls: Sequence[Call]) -> bool:
    """Reserve calls that follow from earlier ones. Returns whether those left without may still find room."""
    try:
        with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            held = leases.fence(tx, {call.chunk.lease for call in calls})
            for call in calls:
                call.chunk.is_lost |= call.chunk.lease.id not in held
            return reserve(tx, [call for call in calls if not call.chunk.is_lost])
    except BaseException:
        for call in calls:
            call.reservation_id = 0
        raise


def reserve(tx: Transaction, calls: Sequence[Call]) -> bool:
    together: defaultdict[tuple[Chunk, int | None], list[Call]] = defaultdict(list)
    for call in calls:
        together[call.chunk, None if call.is_live else call.requests[0].claims[0].backfill_id].append(call)
    is_spent = False
    for (chunk, run_id), some in together.items():
        prepared, worst = chunk.prepared, [call.worst for call in some]
        grant = budgets.reserve(
            tx, prepared.pipeline, prepared.ceilings, worst, backfill_id=run_id, lease_id=chunk.lease.id
        )
        if grant.reservation:
            chunk.reservations.append(grant.reservation)
        is_spent |= grant.refusal is not None
        if grant.refusal and prepared.trial_id:
            trials.fail(tx, prepared.trial_id, grant.refusal)
        for call in some[: grant.count]:
            call.reservation_id = grant.reservation_id
    return not is_spent
