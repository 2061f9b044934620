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
    asks: list[Request] | None = None


@dataclass
class Prepared:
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
    program: PreparedPipeline | None,
    rows: int,
    suspects: bool,
) -> Opened | None:
    """The claims are committed before any row is read, so that a row that kills this process is counted for it."""
    settings = db.settings
    with db.transaction() as tx:
        lease = leases.take(tx, offer_id, holder, settings.lease_seconds)
        if lease is None:
            return None
        if program and program.server_started_at != lease.server_started_at:
            program = None
        found = chunks.queue_state(tx, pipeline_id)
        may_call = found.may_call and found.environment == settings.environment
        probe = None if found.may_call else breaker.take_probe(tx, settings, pipeline_id)
        if (may_call or probe) and (program := _current(tx, db, pipeline_id, program, found)):
            program.server_started_at = lease.server_started_at
            claims = []
            if not probe:
                claims = chunks.claim(tx, pipeline_id, lease, found, rows, suspects=suspects)
            elif probe.takes_a_row:
                claims = chunks.claim(
                    tx, pipeline_id, lease, found, 1, suspects=suspects, newest=probe.takes_the_newest
                )
            if claims or (probe and probe.cause != "dead_letters"):
                has_suspects = any(claim.crashes >= chunks.SUSPECT_CRASHES for claim in claims[:1])
                return Opened(Chunk(lease, program, len(claims), bool(probe), not claims, has_suspects), claims, found)
            if probe and not found.has_pending:
                breaker.close(tx, program.pipeline)
        leases.end(tx, [lease.id])
    return None


def _current(
    tx: Transaction, db: Database, pipeline_id: int, program: PreparedPipeline | None, found: QueueState
) -> PreparedPipeline | None:
    if program and program.pipeline.revision == found.revision:
        return program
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
                program = PreparedPipeline(
                    db.settings, structs.replace(pipeline, plan=trial.plan, revision=0), trial.id
                )
            except RowmillError as error:
                trials.fail(tx, trial.id, f"on a worker, {error}")
            else:
                claims = [Claim(lease, row.grain, True, None, "inputs", row.attempts, 0) for row in rows]
                bodies = [program.requests.single(row.texts) for row in rows]
                asks = [
                    Request(program.requests.hash(body), body, row.texts, [claim])
                    for row, body, claim in zip(rows, bodies, claims, strict=True)
                ]
                return Opened(Chunk(lease, program, len(claims)), claims, chunks.queue_state(tx, pipeline.id), asks)
        leases.end(tx, [lease.id])
    return None


def prepare(db: Database, opened: Opened, total_bytes: int) -> Prepared:
    chunk, program, prepared = opened.chunk, opened.chunk.program, Prepared()
    asks = triage.merged(opened.asks or _read(db, opened, total_bytes, prepared))
    if not asks:
        return prepared

    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        if not leases.fence(tx, [chunk.lease]):
            chunk.is_lost = True
            prepared.asked_elsewhere = list(asks.values())
            return prepared
        elsewhere = answers.ask(tx, chunk.lease.id, list(asks))
        detour = BatchRouter(
            tx, db.settings, chunk, opened.situation, [ask for ask in asks.values() if ask.hash not in elsewhere]
        )
        prepared.known = _known(tx, program, asks)
        prepared.asked_elsewhere = [asks.pop(hash_) for hash_ in elsewhere if hash_ in asks]
        routes = detour.route(list(asks.values()))
        calls = _affordable(chunk, work.calls(chunk, routes.live), prepared)
        reserve(tx, calls)
        chunk.questions = [ask.hash for call in calls if call.reservation_id for ask in call.asks]
        prepared.parked = detour.park(routes, _affordable(chunk, routes.for_batch, prepared))
        prepared.replied = routes.replied
    for call in calls:
        (prepared.calls if call.reservation_id else prepared.unfunded).append(call)
    return prepared


def _read(db: Database, opened: Opened, total_bytes: int, prepared: Prepared) -> list[Request]:
    """The rows that need an answer. The others' outcomes are noted."""
    program = opened.chunk.program
    with db.transaction() as tx:
        unsettled = chains.unsettled(tx, program.pipeline, opened.claims)
        read = program.triage.read(tx, opened.claims, total_bytes)
    prepared.bytes_per_row = read.bytes_per_row
    asks = []
    for decided in program.triage.decide(read, opened.situation.reconcile_id):
        if not isinstance(decided, Request):
            prepared.outcomes.append(decided)
        elif decided.claims[0].grain in unsettled:
            prepared.outcomes.append(Wait(decided.claims[0], _UPSTREAM_SECONDS))
        else:
            asks.append(decided)
    return asks


def _known(tx: Transaction, program: PreparedPipeline, asks: dict[str, Request]) -> list[tuple[Request, Fields]]:
    """Takes out the asks whose answer is stored."""
    forced = {hash_: ask.claims[0].grain for hash_, ask in asks.items() if ask.claims[0].force == "answers"}
    stored = answers.stored(tx, [hash_ for hash_ in asks if hash_ not in forced])
    known = []
    for hash_, text in (stored | answers.stored_since_marked(tx, program.pipeline.id, forced)).items():
        try:
            fields = program.answers.read(parse_json(text))
        except BadAnswer:
            continue  # The column has been narrowed since.
        known.append((asks.pop(hash_), fields))
    return known


def _affordable(chunk: Chunk, calls: list[Call], prepared: Prepared) -> list[Call]:
    """A call that no day's budget could hold would stand at the head of the queue for ever."""
    kept = []
    for call in calls:
        if not (ceiling := chunk.program.never_fits(call)):
            kept.append(call)
        elif len(call.asks) > 1:
            kept += _affordable(chunk, [work.single(chunk, ask) for ask in call.asks], prepared)
        else:
            share = "the backfills' share of " * ceiling.backfills_only
            fault = f"its request of {len(call.body):,} bytes could cost more than all of {share}{ceiling.name}"
            prepared.over_budget.append((call.asks[0], fault))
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
        together[call.chunk, None if call.is_live else call.asks[0].claims[0].backfill_id].append(call)
    is_spent = False
    for (chunk, run_id), some in together.items():
        program, worst = chunk.program, [call.worst for call in some]
        grant = budgets.reserve(
            tx, program.pipeline, program.ceilings, worst, backfill_id=run_id, lease_id=chunk.lease.id
        )
        if grant.reservation:
            chunk.reservations.append(grant.reservation)
        is_spent |= grant.refusal is not None
        if grant.refusal and program.trial_id:
            trials.fail(tx, program.trial_id, grant.refusal)
        for call in some[: grant.count]:
            call.reservation_id = grant.reservation_id
    return not is_spent
