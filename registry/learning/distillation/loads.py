"""The rounds of a first load or backfill, which knows its rows in advance and chooses which of them to pay for.

The guarantee rests on two rules, which docs/distillation-method.md explains. The sample's answers decide when to stop,
and nothing else. And the student's answers are frozen before the sample may stop anything, so that from then on rows
only leave the student's share and the number that differ only falls.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from registry.learning.distillation import choosing, fitting, retraining, samples, students, terms, texts, thresholds
from registry.learning.distillation.samples import Sample
from registry.learning.distillation.shapes import (
    MIN_POOL_TEXTS,
    Answer,
    Ask,
    Certificate,
    Certified,
    Example,
    LoadState,
    PoolRow,
    Round,
    Task,
    Uncertified,
)
from registry.learning.distillation.students import Scoreboard, Student
from registry.learning.distillation.texts import Texts

_SEED_ROWS, _SEED_SHARE = 200, 0.1
_LEAST_ROUND = 100
# Each round adds this share to the rows chosen so far.
_GROWTH, _GROWTH_IF_SLOW = 0.2, 0.7
# Answers are frozen once the expected mistakes are within this multiple of the tolerance.
_FREEZE_AT = 4
# A student that knows nothing after this many rows is given up.
_ROWS_TO_SHOW_SKILL = 1_000

# A subprocess runs one load's rounds one after another.
_counted_terms = lru_cache(maxsize=1)(terms.count)


def encode_pool(task: Task, pool_texts: Sequence[str]) -> bytes:
    """Return the `vectors` that each round takes. They are slow to compute, so keep them."""
    return texts.encode(pool_texts, task.encoder, task.threads).astype("<f2").tobytes()


def next_round(
    task: Task,
    pool: Sequence[PoolRow],
    state: LoadState | None,
    *,
    vectors: bytes,
    examples: Sequence[Example] = (),
    outside_rows: int = 0,
) -> Round:
    """Say what a load does next. The same arguments give the same result.

    `examples` are answers from elsewhere to learn from, such as corrections. If the table has `outside_rows` besides
    those of the pool, the pool must be a random sample of its rows.
    """
    if state is None:
        if (count := sum(row.copies > 0 for row in pool)) < MIN_POOL_TEXTS:
            return Uncertified(f"there are {count:,} distinct texts, and a student needs {MIN_POOL_TEXTS:,}")
        state = _first_state(task, pool, outside_rows)
        if state.sample_rate > 0.5:
            return Uncertified("the table is too small to certify this tolerance")
    if missing := _unanswered(pool, [*state.sample, *state.settled]):
        return Ask(missing, state)
    read = Texts(
        _counted_terms(tuple(row.text for row in pool)),
        np.frombuffer(vectors, "<f2").reshape(len(pool), len(vectors) // 2 // len(pool)).astype(np.float32),
    )
    while True:
        result = _Round(task, pool, state, read, examples, outside_rows).result()
        if not isinstance(result, Ask) or result.positions:
            return result
        state = result.state


def _first_state(task: Task, pool: Sequence[PoolRow], outside_rows: int) -> LoadState:
    rate, sample = samples.draw(task, pool, outside_rows)
    # Where training cannot take every answer it takes the later ones, which must not be one end of a sorted table.
    shuffled = np.random.default_rng([task.seed, 1]).permutation(len(pool)).tolist()
    seed = set(shuffled[: min(_SEED_ROWS, int(_SEED_SHARE * len(pool)))])
    settled = [at for at in shuffled if at in seed or pool[at].answer is not None]
    answered = sum(row.answer is not None for row in pool)
    return LoadState(rounds=1, sample_rate=rate, sample=sample, settled=settled, answered_before=answered)


def _is_open(row: PoolRow) -> bool:
    return row.answer is None and row.copies > 0 and not row.has_failed


def _unanswered(pool: Sequence[PoolRow], positions: Sequence[int]) -> list[int]:
    return sorted({at for at in positions if _is_open(pool[at])})


class _Round:
    def __init__(
        self,
        task: Task,
        pool: Sequence[PoolRow],
        state: LoadState,
        read: Texts,
        examples: Sequence[Example],
        outside_rows: int,
    ) -> None:
        self._task, self._pool, self._state, self._texts, self._outside_rows = task, pool, state, read, outside_rows
        self._board = Scoreboard(task.outputs)
        self._sample = Sample(task, pool, state.sample_rate, state.sample, outside_rows)
        self._copies = np.array([row.copies for row in pool])
        # The texts that the student would answer, and those of the sample that stand for them.
        self._left = {at for at, row in enumerate(pool) if row.copies and not row.has_failed} - set(state.settled)
        self._training = {
            at: answer
            for at in state.settled[: state.whole_rounds_end]
            if at not in state.sample and pool[at].copies and (answer := pool[at].answer) and self._board.knows(answer)
        }
        held_out = {pool[at].text for at in state.sample}
        self._examples = [row for row in examples if row.text not in held_out and self._board.knows(row.answer)]

    def result(self) -> Round:
        if not self._training or self._sample.allowed < 0:
            return Uncertified("too few of the rows that were asked about got an answer")
        self._train()
        if not any(_is_open(self._pool[at]) for at in self._left):
            return self._certified({})
        if self._state.frozen is None and self._is_time_to_freeze():
            frozen = self._board.best(self._scores).T.tolist()
            self._state = replace(self._state, frozen=frozen, frozen_round=self._state.rounds)
        codes = self._board.best(self._scores) if self._state.frozen is None else np.array(self._state.frozen).T
        answers, leads = self._board.answers(codes), self._board.leads(self._scores, codes)
        objection = self._sample.objection(answers, self._newest, self._left)
        if self._is_hopeless():
            return Uncertified(objection or thresholds.TOO_UNSURE)
        if self._state.frozen is not None and objection is None:
            confidences = students.confidences(leads)
            return self._certified(
                {at: (answers[at], confidences[at]) for at in _unanswered(self._pool, [*self._left])}
            )
        return self._ask(answers, leads)

    def _train(self) -> None:
        more, more_codes = retraining.read_examples(
            self._task, [*retraining.names_as_examples(self._task), *self._examples]
        )
        codes = np.vstack([self._board.codes([*self._training.values()]), more_codes])
        self._fit = fitting.fit(self._board, self._texts[np.array([*self._training])] + more, codes)
        self._scores = self._fit.weights.scores(self._texts)
        best = self._board.best(self._scores)
        self._newest, self._newest_leads = self._board.answers(best), self._board.leads(self._scores, best)

    def _is_time_to_freeze(self) -> bool:
        left = sorted(self._left)
        expected = choosing.chances_of_mistakes(self._board, self._fit, self._newest_leads[left]) @ self._copies[left]
        return bool(expected <= _FREEZE_AT * self._task.tolerance * self._copies.sum())

    def _is_hopeless(self) -> bool:
        """Giving up is always safe, so this may look at the sample. It saves rounds, and no calls."""
        chosen = len(self._state.settled) - self._state.answered_before
        if len(self._left) < thresholds.MIN_STUDENT_SHARE * (len(self._left) + chosen):
            return True
        by_lead = sorted(self._sample.rows, key=lambda row: -self._newest_leads[row[0]])
        surest = by_lead[: int(thresholds.MIN_STUDENT_SHARE * len(by_lead))]
        mistakes = sum(self._newest[at] != answer for at, answer in surest)
        return len(self._training) >= _ROWS_TO_SHOW_SKILL and mistakes > thresholds.MAX_STUDENT_ERRORS * len(surest)

    def _ask(self, answers: Sequence[Answer], leads: texts.Floats) -> Ask:
        """Choose a round's rows. The round is cut short at the row with which the sample certifies the rest."""
        state, chosen = self._state, []
        growth = _GROWTH_IF_SLOW if self._task.has_slow_rounds else _GROWTH
        wanted = max(_LEAST_ROUND, int(growth * (len(state.settled) - state.answered_before)))
        is_held_out = np.isin(np.arange(len(self._pool)), [*state.sample])
        mistakes, left, is_cut_short = self._sample.mistakes(answers, self._left), set(self._left), False
        for at in choosing.in_order(self._fit, self._texts, leads, self._copies, np.array(sorted(left)), is_held_out):
            chosen.append(at)
            left.remove(at)
            wanted -= not is_held_out[at]
            if state.frozen is not None and mistakes.pop(at, 0) and mistakes.total() <= self._sample.allowed:
                is_cut_short = self._sample.objection(answers, self._newest, left) is None
            if is_cut_short or not wanted:
                break
        state = replace(
            state,
            rounds=state.rounds + 1,
            settled=state.settled + chosen,
            whole_rounds_end=len(state.settled) if is_cut_short else None,
        )
        return Ask(_unanswered(self._pool, chosen), state)

    def _certified(self, answers: dict[int, tuple[Answer, float]]) -> Certified | Uncertified:
        task, state = self._task, self._state
        files = students.files_of(self._fit.weights, task.outputs, task.encoder)
        predictions = Student(files).predict_read(self._texts[np.array([at for at, _ in self._sample.rows])])
        # The sample chose this student from among those since the freeze. Their shares of the risk add up to 1.
        place = (
            1 if state.frozen is None else 1 + state.rounds - state.frozen_round - (state.whole_rounds_end is not None)
        )
        certificate = thresholds.certify(
            task,
            retraining.as_audits(predictions, [answer for _, answer in self._sample.rows]),
            len(self._training) + len(self._examples),
            risk=samples.risk_of(self._outside_rows) / (place * (place + 1)),
            outside_rows=self._outside_rows,
        )
        if isinstance(certificate, Certificate):
            return Certified(files, certificate, answers, self._sample.bound() if answers else 0.0)
        return Certified(files, None, answers, self._sample.bound()) if answers else certificate
