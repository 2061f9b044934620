"""Storing one flush. It blocks, runs on a database thread, and may be repeated after any failure.

Paid answers commit first and by themselves, so that nothing about the target can make them be bought again.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec import Struct

from registry.db.database import LOCK_TIMEOUT_MS, OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.db.errors import is_lock_timeout, is_outage
from registry.db.statements import as_json
from registry.providers.pricing import Cost, total
from registry.queue import breaker, chunks, trials
from registry.queue.outcomes import Claim, Dead, Keep, Outcome, Remove, Wait, Write
from registry.spend import answers, budgets, token_stats
from registry.spend.budgets import Receipt
from registry.spend.token_stats import TokenStats
from registry.state import counters, failures, leases, progress
from registry.state.counters import CallOutcome, Counts
from registry.state.pipelines import PauseCause
from registry.transforms.chat.answers import BadAnswer, Fields, Refiner
from workers.calls.work import Chunk, PreparedPipeline

# Spread out, so that the neighbours of one locked row do not come round together with it.
_WRITE_RETRY_SECONDS = (0.1, 2.0)


class Answer(Struct, gc=False):
    hash: str
    claims: list[Claim]
    fields: Fields
    is_new: bool


@dataclass
class Flush:
    answers: list[Answer] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    # For each reservation, what its calls could have cost and what they did.
    receipts: defaultdict[int, list[tuple[Cost, Cost]]] = field(default_factory=lambda: defaultdict(list))
    # Each call's outcome and seconds.
    calls: list[tuple[CallOutcome, float]] = field(default_factory=list)
    yardsticks: defaultdict[str, TokenStats] = field(default_factory=lambda: defaultdict(TokenStats))
    withdrawn: list[str] = field(default_factory=list)
    ended: list[int] = field(default_factory=list)
    pause: tuple[PreparedPipeline, PauseCause, str, float] | None = None
    recovered: PreparedPipeline | None = None
    last_error: str | None = None
    errors: int = 0
    failures: int = 0
    # Calls were ready, none was in flight, and the rate limiter gave no permit.
    is_rate_limited: bool = False
    began_at: float = 0

    # Set when it is sent.
    number: int = 0
    in_flight: int = 0
    chunks: dict[int, Chunk] = field(default_factory=dict)
    is_repeat: bool = False


def send(db: Database, pipeline_id: int, flush: Flush) -> bool:
    """Returns whether the breaker opened."""
    paid = {answer.hash: as_json(answer.fields) for answer in flush.answers if answer.is_new}
    receipts = [Receipt(id_, *map(total, zip(*costs, strict=True))) for id_, costs in flush.receipts.items()]
    _note_receipts(flush, receipts)
    counts = counters.of_calls(flush.calls)
    prepared = next((chunk.prepared for chunk in flush.chunks.values()), None)
    if prepared and (paid or flush.receipts or flush.withdrawn):
        with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            answers.store(tx, prepared.pipeline.name, paid)
            answers.withdraw(tx, list(flush.chunks), flush.withdrawn)
            budgets.account(tx, flush.number, receipts)
            token_stats.add(tx, flush.yardsticks)

    outcomes = flush.outcomes + _refined(flush)
    if prepared and prepared.trial_id:
        _settle_trials(db, pipeline_id, flush, outcomes, counts)
        return False
    try:
        return _settle(db, pipeline_id, flush, outcomes, counts, LOCK_TIMEOUT_MS)
    except Exception as error:
        if is_outage(error):
            raise
        if is_lock_timeout(error):
            flush.last_error = "writing: another session holds a lock on the target"
        else:
            flush.last_error, flush.errors = f"writing: {failures.describe(error)}", flush.errors + 1
            failures.write_to_log(pipeline_id, "write", error)
    # The target is locked, or has changed. The rows come round again and find their answers stored.
    postponed = [
        Wait(outcome.claim, random.uniform(*_WRITE_RETRY_SECONDS), answered=type(outcome) is Write)
        if type(outcome) in (Write, Remove, Keep)
        else outcome
        for outcome in outcomes
    ]
    return _settle(db, pipeline_id, flush, postponed, counts, OWN_LOCK_TIMEOUT_MS)


def _note_receipts(flush: Flush, receipts: list[Receipt]) -> None:
    reservations = {each.id: each for chunk in flush.chunks.values() for each in chunk.reservations}
    for receipt in receipts:
        if reservation := reservations.get(receipt.reservation_id):
            reservation.settle(flush.number, receipt)


def _refined(flush: Flush) -> list[Outcome]:
    refiners = {prepared: Refiner(prepared.recipe.outputs) for prepared in {c.prepared for c in flush.chunks.values()}}
    outcomes: list[Outcome] = []
    for answer in flush.answers:
        prepared = flush.chunks[answer.claims[0].lease.id].prepared
        result_hash = prepared.request_builder.result_hash(answer.hash)
        try:
            values = refiners[prepared](answer.fields)
        except Exception as error:
            reason = str(error)
            if not isinstance(error, BadAnswer):
                failures.write_to_log(prepared.pipeline.id, "answer", error)
                reason = failures.describe(error)
            outcomes += [Dead(claim, "map", reason, as_json(answer.fields), result_hash) for claim in answer.claims]
            continue
        is_saved = not (answer.is_new or answer.claims[0].answered)
        for claim in answer.claims:
            outcomes.append(Write(claim, result_hash, values, is_saved))
            is_saved = True
    return outcomes


def _settle(
    db: Database, pipeline_id: int, flush: Flush, outcomes: list[Outcome], counts: Counts, lock_ms: int
) -> bool:
    is_repeat, flush.is_repeat = flush.is_repeat, True
    opened = False
    with db.transaction(lock_ms=lock_ms) as tx:
        held = leases.fence(tx, [chunk.lease for chunk in flush.chunks.values()])
        doubtful = _hand_back_doubtful(tx, pipeline_id, flush, outcomes) if len(held) < len(flush.chunks) else set()
        if is_repeat:
            # The earlier attempt may have committed unheard, and its grains may be in other hands by now.
            ours = chunks.still_claimed(tx, pipeline_id, list(held))
            outcomes = [outcome for outcome in outcomes if (outcome.claim.lease.id, outcome.claim.grain) in ours]
        by_program: defaultdict[PreparedPipeline, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            if (lease_id := outcome.claim.lease.id) in held:
                by_program[flush.chunks[lease_id].prepared].append(outcome)
        settled = {prepared: prepared.settler.settle(tx, some) for prepared, some in by_program.items()}
        if ended := [lease_id for lease_id in flush.ended if lease_id in held or lease_id in doubtful]:
            # The claims that a doubtful lease had settled in a lost commit are back.
            leases.release(tx, ended, [pipeline_id] if doubtful else [])

        # The rows that all workers share come last, and always in this order.
        _move_breaker(tx, db, flush, settled)
        for prepared, some in settled.items():
            opened |= breaker.observe(tx, db.settings, prepared.pipeline, some, flush.in_flight)
        if flush.is_rate_limited and not flush.answers:
            progress.note_rate_limit(tx, pipeline_id)
        if flush.last_error:
            progress.note_error(tx, pipeline_id, flush.last_error, flush.errors)
        if len(flush.ended) == len(flush.chunks):
            chunks.note_if_drained(tx, pipeline_id)
        counters.add(tx, pipeline_id, counts | counters.of_rows([o for some in settled.values() for o in some]))
    return opened


def _hand_back_doubtful(tx: Transaction, pipeline_id: int, flush: Flush, outcomes: list[Outcome]) -> set[int]:
    """Hand back the rows that were read before a restart or a failover, and return the ids of their leases.

    The rows are read again, and then find their answers stored.
    """
    doubtful = leases.from_earlier_servers(tx, [chunk.lease for chunk in flush.chunks.values()])
    ours = chunks.still_claimed(tx, pipeline_id, list(doubtful))
    waits: defaultdict[PreparedPipeline, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        claim = outcome.claim
        if (claim.lease.id, claim.grain) in ours:
            waits[flush.chunks[claim.lease.id].prepared].append(Wait(claim, answered=type(outcome) is Write))
    for prepared, some in waits.items():
        prepared.settler.settle(tx, some)
    return doubtful


def _settle_trials(db: Database, pipeline_id: int, flush: Flush, outcomes: list[Outcome], counts: Counts) -> None:
    with db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
        held = leases.fence(tx, [chunk.lease for chunk in flush.chunks.values()])
        if flush.pause and (trial_id := flush.pause[0].trial_id):
            trials.fail(tx, trial_id, flush.pause[2])
        for lease_id in held:
            if trial_id := flush.chunks[lease_id].prepared.trial_id:
                trials.record(tx, trial_id, [outcome for outcome in outcomes if outcome.claim.lease.id == lease_id])
        leases.end(tx, [lease_id for lease_id in flush.ended if lease_id in held])
        counters.add(tx, pipeline_id, counts)


def _move_breaker(tx: Transaction, db: Database, flush: Flush, settled: dict[PreparedPipeline, list[Outcome]]) -> None:
    if flush.pause:
        prepared, cause, reason, not_for = flush.pause
        breaker.open_(tx, db.settings, prepared.pipeline, cause, reason, not_for)
    elif flush.recovered:
        breaker.close(tx, flush.recovered.pipeline)
    elif probes := {lease_id for lease_id, chunk in flush.chunks.items() if chunk.is_probe}:
        for prepared, some in settled.items():
            if any(type(outcome) is Write and outcome.claim.lease.id in probes for outcome in some):
                breaker.close(tx, prepared.pipeline)
