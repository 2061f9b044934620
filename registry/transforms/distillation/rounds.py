"""Choosing which of a backfill's rows the model answers, in rounds, while the backfill's pages wait.

A round marks the rows that it chose and ends. The next one begins when those marks are settled, on any worker.
An erasure repeats no round. The round leaves out what holds the row, as if the erasure had come just after it.
"""

from collections import Counter

import msgspec
from msgspec import structs

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.learning.distillation.shapes import (
    MAX_POOL_TEXTS,
    MIN_POOL_TEXTS,
    Ask,
    Certified,
    LoadState,
    PoolRow,
    Round,
    Uncertified,
)
from registry.plans import grains
from registry.queue import backfill_pages, backfills, distillations
from registry.queue.backfills import Backfill
from registry.transforms.distillation import auditing, examples, pools, students
from registry.transforms.distillation.examples import NewExample
from registry.transforms.distillation.messages import EncodePool, NextRound
from registry.transforms.distillation.pools import StoredRow
from registry.transforms.distillation.studies import Row, Study

# The least and the most time between two looks at whether a round's rows are answered. A batch may take hours.
_POLL_SECONDS = (0.1, 10.0)
# Every round has to encode these again.
_EARLIER_EXAMPLES = 1000


def advance(study: Study, backfill: Backfill | None) -> float:
    """Take the next round if its answers are in. Returns the seconds until the next review."""
    if backfill is None or backfill.finished_at:
        with study.storing() as tx:
            end(tx, study)
        return 0
    with study.db.transaction() as tx:
        if pools.is_being_asked(tx, backfill) or study.pipeline.fallback:
            waited = (tx.now() - (study.state.round_at or backfill.started_at)).total_seconds()
            return min(max(_POLL_SECONDS[0], waited / 10), _POLL_SECONDS[1])
    if study.state.round_at is None and not _draw_pool(study, backfill):
        return 0
    _take_round(study, backfill)
    return _POLL_SECONDS[0]


def end(tx: Transaction, study: Study) -> None:
    """Let the backfill's pages go on."""
    distillations.update(tx, study.state.id, revises=True, in_rounds=False, load_state=None, vectors=None)


def _draw_pool(study: Study, backfill: Backfill) -> bool:
    """Draw from the rows that the backfill has to answer. Returns False if they are too few to choose from."""
    pipeline, plan = study.pipeline, study.pipeline.deployed
    grain = f"{'DISTINCT ' if plan.group else ''}{grains.grain_of_row(plan, 'source')}"
    covered = f"{backfill_pages.covers(pipeline, backfill)} AND {grains.eligible(plan)}"
    with study.db.transaction(bulk=True) as tx:
        candidates = f"SELECT {grain} AS grain FROM {plan.rows} s WHERE {covered}"
        drawn = pools.draw(tx, candidates, seed=study.task.seed, most=MAX_POOL_TEXTS)
    rows = study.read(drawn.grains, backfill.force).values()
    copies = Counter(row.request_hash for row in rows)
    distinct = {row.request_hash: row for row in rows}.values()
    with study.storing() as tx:
        if sum(row.answer is None for row in distinct) < MIN_POOL_TEXTS:
            pools.clear(tx, study.state.id)
            end(tx, study)
            return False
        erased = distillations.erased_among(tx, study.state.id, drawn.grains)
        kept = [row for row in distinct if row.grain not in erased]
        pools.fill(
            tx, study.state.id, [StoredRow(row.grain, row.request_hash, copies[row.request_hash]) for row in kept]
        )
        outside_rows = (drawn.total - len(drawn.grains)) * len(rows) // len(drawn.grains)
        distillations.update(tx, study.state.id, round_at=tx.now(), outside_rows=outside_rows, pool_limit=drawn.limit)
    return True


def _take_round(study: Study, backfill: Backfill) -> None:
    with study.db.transaction(bulk=True) as tx:
        stored, state_json = pools.rows(tx, study.state.id), distillations.load_state(tx, study.state.id)
        vectors = distillations.vectors(tx, study.state.id)
    read = study.read([each.grain for each in stored if each.grain])
    # A row that is deleted or changed leaves the pool, and keeps its position.
    rows = [
        row if (row := read.get(each.grain or "")) and row.request_hash == each.request_hash else None
        for each in stored
    ]
    pool = [
        PoolRow(row.text, each.copies, row.answer, each.is_asked and row.answer is None) if row else PoolRow("", 0)
        for each, row in zip(stored, rows, strict=True)
    ]
    if not vectors and study.task.encoder:
        vectors = study.train(EncodePool(study.task, [row.text for row in pool]), bytes)
        with study.storing() as tx:
            if not distillations.holds_erased_data(tx, study.state.id, list(read)):
                distillations.update(tx, study.state.id, vectors=vectors)
    state = msgspec.json.decode(state_json, type=LoadState) if state_json else None
    known = _known_elsewhere(study, {each.request_hash for each in stored})
    task = structs.replace(study.task, has_slow_rounds=backfill.by_batch)
    work = NextRound(task, pool, state, vectors or b"", [row.example for row in known], study.state.outside_rows)
    result = study.train(work, Round)
    if not isinstance(result, Ask):
        auditing.judge(study)
    with study.storing() as tx:
        if isinstance(result, Ask):
            pools.ask(tx, study.state.id, backfill, result.positions)
            distillations.update(tx, study.state.id, round_at=tx.now(), load_state=as_json(result.state))
        else:
            _keep_answered(tx, study, rows, state)
            _conclude(tx, study, result, [row.grain for row in [*rows, *known] if row and row.answer])


def _known_elsewhere(study: Study, in_pool: set[str | None]) -> list[Row]:
    """Return the newest answers that were paid for outside the pool, and people's corrections."""
    with study.db.transaction() as tx:
        stored = [each for each in examples.every(tx, study.state.id) if each.request_hash not in in_pool]
    earlier = study.read([each.grain for each in stored[-_EARLIER_EXAMPLES:]]).values()
    return list({row.request_hash: row for row in [*earlier, *study.corrections()] if row.answer}.values())


def _keep_answered(tx: Transaction, study: Study, rows: list[Row | None], state: LoadState | None) -> None:
    """Keep the answered rows as examples for the next student."""
    drawn = state.sample if state else {}
    answered = {position: row for position, row in enumerate(rows) if row and row.answer}
    kept = [NewExample(row.grain, row.request_hash, position in drawn) for position, row in answered.items()]
    study.add_examples(tx, kept)
    study.note_training(tx, examples.newest_id(tx, study.state.id), len(kept), list(answered.values()))


def _conclude(tx: Transaction, study: Study, result: Certified | Uncertified, seen: list[str]) -> None:
    state = study.state
    if isinstance(result, Uncertified):
        students.drop(tx, state, result.reason)
    else:
        pools.store_predictions(tx, state.id, {position: answer for position, (answer, _) in result.answers.items()})
        if result.certificate and distillations.holds_erased_data(tx, state.id, seen):
            students.drop(tx, state, "the last student had learned from a row that is deleted")
            distillations.update(tx, state.id, tried_through=None)
        elif result.certificate:
            students.publish(tx, study.db.settings, study.pipeline, state, result.student, result.certificate, seen)
        else:
            students.drop(tx, state, "the last one was certified only for the rows of its backfill")
            distillations.update(tx, state.id, bound=result.pool_bound, sample_rows=0, student_rows=0, differing_rows=0)
    end(tx, study)


def backfill_of(tx: Transaction, study: Study) -> Backfill | None:
    """Return the backfill for which rows were last chosen, if it still exists."""
    return backfills.by_id(tx, study.state.backfill_id) if study.state.backfill_id else None
