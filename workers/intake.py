"""From an offer to calls that are paid for in advance. All of this blocks, and runs on a database thread."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from registry import breaker, pipelines
from registry.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.errors import RowmillError
from registry.ledger import chunks, leases
from registry.ledger.chunks import Situation
from registry.ledger.outcomes import Claim, Outcome
from registry.money import answers, budgets
from registry.prompts.answers import BadAnswer, Fields, parse_json
from workers import triage, work
from workers.work import Call, Chunk, Job, Program

_PACK_BYTES = 200_000


class Opened(NamedTuple):
    chunk: Chunk
    claims: list[Claim]
    situation: Situation


@dataclass
class Prepared:
    outcomes: list[Outcome]
    # Of the rows that were read.
    bytes_per_row: float
    known: list[tuple[Job, Fields]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    # Another chunk is asking the same, or the budget has no room.
    asked_elsewhere: list[Job] = field(default_factory=list)
    unfunded: list[Call] = field(default_factory=list)
    too_dear: list[tuple[Job, str]] = field(default_factory=list)


def open_chunk(
    db: Database, holder: str, offer: leases.Offer, program: Program | None, rows: int, suspects: bool
) -> Opened | None:
    """The claims are committed before any row is read, so that a row that kills this process is counted for it."""
    settings = db.settings
    with db.transaction() as tx:
        lease = leases.take(tx, offer.id, holder, settings.lease_seconds)
        if lease is None:
            return None
        found = chunks.situation(tx, offer.pipeline_id)
        may_call = found.may_call and found.environment == settings.environment
        probe = None if found.may_call else breaker.take_probe(tx, settings, offer.pipeline_id)
        if (may_call or probe) and (program := _current(tx, db, offer.pipeline_id, program, found)):
            claims = []
            if not probe:
                claims = chunks.claim(tx, offer.pipeline_id, lease, found, rows, suspects=suspects)
            elif probe.takes_a_row:
                claims = chunks.claim(
                    tx, offer.pipeline_id, lease, found, 1, suspects=suspects, newest=probe.takes_the_newest
                )
            if claims or (probe and probe.cause != "dead_letters"):
                has_suspects = any(claim.crashes >= chunks.SUSPECT_CRASHES for claim in claims[:1])
                return Opened(Chunk(lease, program, len(claims), bool(probe), not claims, has_suspects), claims, found)
            if probe and not found.has_pending:
                breaker.close(tx, program.pipeline)
        leases.end(tx, [lease.id])
    return None


def _current(
    tx: Transaction, db: Database, pipeline_id: int, program: Program | None, found: Situation
) -> Program | None:
    if program and program.pipeline.revision == found.revision:
        return program
    pipeline = pipelines.by_id(tx, pipeline_id)
    assert pipeline, "the lease keeps it from being deleted"
    try:
        return Program(db.settings, pipeline)
    except RowmillError as error:
        breaker.open_(tx, db.settings, pipeline, "setup", f"on a worker, {error}")
        return None


def prepare(db: Database, opened: Opened, total_bytes: int) -> Prepared:
    chunk, program = opened.chunk, opened.chunk.program
    sorted_out = triage.sort_out(db, program, opened.claims, opened.situation, total_bytes)
    prepared, jobs = Prepared(sorted_out.outcomes, sorted_out.bytes_per_row), sorted_out.jobs
    if not jobs:
        return prepared

    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        if not leases.fence(tx, [chunk.lease]):
            chunk.is_lost = True
            prepared.asked_elsewhere = list(jobs.values())
            return prepared
        elsewhere = answers.ask(tx, chunk.lease.id, list(jobs))
        reusable = [hash_ for hash_, job in jobs.items() if job.claims[0].force != "answers"]
        for hash_, text in answers.stored(tx, reusable).items():
            try:
                fields = program.answers.read(parse_json(text))
            except BadAnswer:
                continue  # The column has been narrowed since.
            prepared.known.append((jobs.pop(hash_), fields))
        prepared.asked_elsewhere = [jobs.pop(hash_) for hash_ in elsewhere if hash_ in jobs]
        calls = _affordable(chunk, _calls(chunk, list(jobs.values())), prepared)
        reserve(tx, calls)
    for call in calls:
        (prepared.calls if call.reservation_id else prepared.unfunded).append(call)
    return prepared


def _affordable(chunk: Chunk, calls: list[Call], prepared: Prepared) -> list[Call]:
    """A call that no day's budget could hold would stand at the head of the queue for ever."""
    kept = []
    for call in calls:
        if not (ceiling := chunk.program.never_fits(call)):
            kept.append(call)
        elif len(call.jobs) > 1:
            kept += _affordable(chunk, [work.single(chunk, job) for job in call.jobs], prepared)
        else:
            share = "the backfills' share of " * ceiling.backfills_only
            fault = f"its request of {len(call.body):,} bytes could cost more than all of {share}{ceiling.name}"
            prepared.too_dear.append((call.jobs[0], fault))
    return kept


def _calls(chunk: Chunk, jobs: list[Job]) -> list[Call]:
    """A row that has failed before travels alone, so that it cannot take a pack down with it."""
    most = chunk.program.plan.limits.rows_per_call
    if most == 1:
        return [work.single(chunk, job) for job in jobs]
    packs: list[list[Job]] = []
    size = 0
    previous = None
    for job in jobs:
        claim = job.claims[0]
        company = None if claim.attempts or claim.crashes or claim.has_letter else claim.live
        size += len(job.body)
        if company is None or company != previous or len(packs[-1]) == most or size > _PACK_BYTES:
            packs.append([])
            size = len(job.body)
        packs[-1].append(job)
        previous = company
    return [work.packed(chunk, pack) for pack in packs]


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
    together: defaultdict[tuple[Chunk, bool], list[Call]] = defaultdict(list)
    for call in calls:
        together[call.chunk, call.is_live].append(call)
    is_spent = False
    for (chunk, is_live), some in together.items():
        program = chunk.program
        grant = budgets.reserve(
            tx, program.pipeline, program.ceilings, chunk.lease.id, not is_live, [c.worst for c in some]
        )
        is_spent |= grant.is_spent
        for call in some[: grant.count]:
            call.reservation_id = grant.reservation_id
    return not is_spent
