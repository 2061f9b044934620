"""The rounds of a first load or backfill, which knows its rows in advance and chooses which of them to pay for.

The guarantee rests on two rules, which docs/distillation-method.md explains. The sample's answers decide when to stop,
and nothing else. And the student's answers are frozen before the sample may stop anything, so that from then on rows
only leave the student's share and the number that differ only falls.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from registry.learning.distillation import (
    choosing,
    fitting,
    pool_scores,
    pools,
    retraining,
    samples,
    students,
    surroundings,
    thresholds,
)
from registry.learning.distillation.pools import ReadPool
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
from registry.learning.distillation.students import ScoreLayout, Student
from registry.learning.distillation.texts import Floats

_SEED_ROWS, _SEED_SHARE = 200, 0.1
_LEAST_ROUND = 100
# Each round adds this share to the rows chosen so far.
_GROWTH, _GROWTH_IF_SLOW = 0.2, 0.7
# Answers are frozen once a round changes few of them: at most this times its growth, as a share of the tolerance.
_CHANGES_TO_FREEZE = 2
# A student that knows nothing after this many rows is given up.
_ROWS_TO_SHOW_SKILL = 1_000


def encode_pool(task: Task, pool_texts: Sequence[str]) -> bytes:
    """Return the `vectors` that each round takes. They are slow to compute, so keep them."""
    return pools.encode(task, pool_texts)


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
    read = pools.read([row.text for row in pool], vectors)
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
        read: ReadPool,
        examples: Sequence[Example],
        outside_rows: int,
    ) -> None:
        self._task, self._pool, self._state, self._outside_rows = task, pool, state, outside_rows
        self._texts, self._neighbours = read.texts, read.neighbours
        self._layout, self._chosen = ScoreLayout(task.outputs), len(state.settled) - state.answered_before
        self._size = max(_LEAST_ROUND, int((_GROWTH_IF_SLOW if task.has_slow_rounds else _GROWTH) * self._chosen))
        self._sample = Sample(task, pool, state.sample_rate, state.sample, outside_rows)
        self._copies = np.array([row.copies for row in pool])
        # The texts that the student would answer, and those of the sample that stand for them.
        self._left = {at for at, row in enumerate(pool) if row.copies and not row.has_failed} - set(state.settled)
        self._training = {
            at: answer
            for at in state.settled[: state.whole_rounds_end]
            if at not in state.sample and pool[at].copies and (answer := pool[at].answer) and self._layout.knows(answer)
        }
        held_out = {pool[at].text for at in state.sample}
        self._examples = [row for row in examples if row.text not in held_out and self._layout.knows(row.answer)]

    def result(self) -> Round:
        if not self._training or self._sample.allowed < 0:
            return Uncertified("too few of the rows that were asked about got an answer")
        self._train()
        if not any(_is_open(self._pool[at]) for at in self._left):
            return self._certified({})
        if not self._state.frozen_round:
            self._take_answers()
        codes = np.array(self._state.answers).T
        answers, leads = self._layout.answers(codes), self._layout.leads(self._scores, codes)
        objection = self._sample.objection(answers, self._newest, self._left)
        if self._is_hopeless():
            return Uncertified(objection or thresholds.TOO_UNSURE)
        if self._state.frozen_round and objection is None:
            confidences = students.confidences(leads)
            return self._certified(
                {at: (answers[at], confidences[at]) for at in _unanswered(self._pool, [*self._left])}
            )
        if 0 < self._state.frozen_round < self._state.rounds:
            # In earlier rounds the lead alone does better, since the rows between two values teach the most.
            codes[[*self._training]] = self._layout.codes([*self._training.values()])
            leads += surroundings.extra_leads(self._layout, self._fit, self._texts, codes, self._neighbours)
        return self._ask(answers, leads)

    def _train(self) -> None:
        layout, examples = self._layout, [*retraining.names_as_examples(self._task), *self._examples]
        more, more_codes = retraining.read_examples(self._task, examples)
        every = self._texts + more
        answered = np.array([*self._training, *range(len(self._texts), len(every))])
        codes = np.vstack([layout.codes([*self._training.values()]), more_codes])
        self._fit = fit = fitting.Fit(layout, every[answered], codes)
        scores = fit.weights.scores(every)
        self._scores = pool_scores.improved(layout, fit, every, scores, answered[fit.kept], self._neighbours)
        best = layout.best(self._scores)
        self._newest, self._newest_leads = layout.answers(best), layout.leads(self._scores, best)

    def _take_answers(self) -> None:
        """Take the newest student's answers, and freeze them if the last round changed few of them."""
        best, left, state = self._layout.best(self._scores), sorted(self._left), self._state
        changed = np.inf
        if state.answers is not None:
            changed = (best != np.array(state.answers).T).any(axis=1)[left] @ self._copies[left]
        growth = self._size / max(self._chosen, self._size)
        few = _CHANGES_TO_FREEZE * growth * self._task.tolerance * self._copies.sum()
        self._state = replace(state, answers=best.T.tolist(), frozen_round=state.rounds if changed <= few else 0)

    def _is_hopeless(self) -> bool:
        """Giving up is always safe, so this may look at the sample. It saves rounds, and no calls."""
        if len(self._left) < thresholds.MIN_STUDENT_SHARE * (len(self._left) + self._chosen):
            return True
        by_lead = sorted(self._sample.rows, key=lambda row: -self._newest_leads[row[0]])
        surest = by_lead[: int(thresholds.MIN_STUDENT_SHARE * len(by_lead))]
        mistakes = sum(self._newest[at] != answer for at, answer in surest)
        return len(self._training) >= _ROWS_TO_SHOW_SKILL and mistakes > thresholds.MAX_STUDENT_ERRORS * len(surest)

    def _ask(self, answers: Sequence[Answer], leads: Floats) -> Ask:
        """Choose a round's rows. The round is cut short at the row with which the sample certifies the rest."""
        state, chosen, wanted = self._state, [], self._size
        is_held_out = np.isin(np.arange(len(self._pool)), [*state.sample])
        mistakes, left, is_cut_short = self._sample.mistakes(answers, self._left), set(self._left), False
        for at in choosing.in_order(self._fit, self._texts, leads, self._copies, np.array(sorted(left)), is_held_out):
            chosen.append(at)
            left.remove(at)
            wanted -= not is_held_out[at]
            if state.frozen_round and mistakes.pop(at, 0) and mistakes.total() <= self._sample.allowed:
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
        last_whole_round = state.rounds if state.whole_rounds_end is None else state.rounds - 1
        place = 1 + last_whole_round - state.frozen_round if state.frozen_round else 1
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
