"""The random sample of a load, and what it says about the rows that are left to the student."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from registry.learning.distillation import audits, bounds, rare_labels, thresholds
from registry.learning.distillation.shapes import Answer, PoolRow, Task

# A label of 1% of the rows is missing from 1% of the samples of this size.
_LEAST_ROWS = 450
_MAX_SHARE_OF_TEXTS = 0.25
# A larger sample lets the threshold use more of the tolerance, which pays if many rows go through it.
_OUTSIDE_ROWS_PER_ROW, _MAX_ENLARGEMENT = 50, 4
# The bound is exact, so at the promised 5% a hundred loads would often have more than five that exceed the tolerance.
_RISK = 0.04


def risk_of(outside_rows: int) -> float:
    """The pool and the rows outside it share the chance of a wrong bound."""
    return _RISK / 2 if outside_rows else _RISK


def rows_wanted(tolerance: float, texts: int, outside_rows: int) -> float:
    needed = audits.sample_rows_needed(tolerance)
    wanted = max(_LEAST_ROWS, needed, min(outside_rows / _OUTSIDE_ROWS_PER_ROW, _MAX_ENLARGEMENT * needed))
    # With fewer rows than this, even a sample without a mistake certifies nothing.
    return max(min(wanted, _MAX_SHARE_OF_TEXTS * texts), 4 / tolerance)


def draw(task: Task, pool: Sequence[PoolRow], outside_rows: int) -> tuple[float, dict[int, int]]:
    """Draw each row of the pool with the same chance. Return that chance, and how many rows of each text were drawn."""
    copies = np.array([row.copies for row in pool])
    rate = min(rows_wanted(task.tolerance, len(pool), outside_rows) / int(copies.sum()), 1.0)
    drawn = np.random.default_rng([task.seed, 0]).binomial(copies, rate)
    return rate, {position: int(drawn[position]) for position in np.flatnonzero(drawn).tolist()}


class Sample:
    """The drawn rows that have an answer. A text that was drawn twice is here twice."""

    def __init__(
        self, task: Task, pool: Sequence[PoolRow], rate: float, drawn: dict[int, int], outside_rows: int
    ) -> None:
        self._task, self._pool, self._risk = task, pool, risk_of(outside_rows)
        present = [at for at, count in sorted(drawn.items()) if pool[at].copies for _ in range(count)]
        self.rows = [(at, answer) for at in present if (answer := pool[at].answer) is not None]
        # A drawn row that got no answer shows nothing, as if it had not been drawn.
        self._rate = rate * len(self.rows) / max(len(present), 1)
        self._pool_rows = sum(row.copies for row in pool if not row.has_failed)
        self._budget = int(task.tolerance * self._pool_rows)
        self.allowed = bounds.allowed_in_draw(self._rate, self._budget, self._risk)

    def mistakes(self, answers: Sequence[Answer], left: set[int]) -> Counter[int]:
        """Count the drawn rows that differ from the student's `answers`, for each text that is `left` to it."""
        return Counter(at for at, answer in self.rows if at in left and answers[at] != answer)

    def bound(self) -> float:
        """The bound on the share of the pool that differs, once no more than the allowed mistakes are left."""
        return bounds.upper_undrawn(self.allowed, self._rate, self._budget, self._risk) / self._pool_rows

    def objection(self, answers: Sequence[Answer], newest: Sequence[Answer], left: set[int]) -> str | None:
        """Say why the student may not give its frozen `answers` for the texts that are `left`, if it may not."""
        mistakes, drawn_and_left = self.mistakes(answers, left), sum(at in left for at, _ in self.rows)
        if mistakes.total() > min(self.allowed, thresholds.MAX_STUDENT_ERRORS * drawn_and_left) or not drawn_and_left:
            return thresholds.TOO_UNSURE
        kept: Counter[rare_labels.Label] = Counter()
        for at, row in enumerate(self._pool):
            for label in enumerate(row.answer or answers[at]):
                kept[label] += row.copies
        rows = rare_labels.labels_of(answer for _, answer in self.rows)
        lost_per_kept = rare_labels.MAX_LOSS / (1 - rare_labels.MAX_LOSS)
        lost = rare_labels.lost_label(
            rows,
            Counter(x for at, answer in self.rows if at in left for x in rare_labels.missed(answers[at], answer)),
            Counter(x for at, answer in self.rows for x in rare_labels.missed(newest[at], answer)),
            drawn_and_left / len(self.rows),
            self.allowed,
            {label: self._rate * lost_per_kept * kept[label] for label in rows},
        )
        return rare_labels.reason(self._task.outputs, lost) if lost else None
