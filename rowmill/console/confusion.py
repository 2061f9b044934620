"""Laying out a confusion matrix from the scores of labels and the list of confusions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from registry.learning.metrics import LabelScore

MOST_LABELS = 12
_SHADES = 4


class Cell(NamedTuple):
    rows: int
    is_right: bool
    # From 0 for no rows to 4 for most of the rows that have this true label.
    shade: int


class Line(NamedTuple):
    score: LabelScore
    cells: list[Cell]
    # The rows that got no answer, or an answer that has no cell.
    other: Cell
    # Whether any row got this label as its answer.
    is_answered: bool


@dataclass(frozen=True)
class Matrix:
    lines: list[Line]
    # The labels that are left out, because they are confused least.
    left_out: int

    @property
    def has_other(self) -> bool:
        return any(line.other.rows for line in self.lines)


def matrix(scores: Sequence[LabelScore], confusions: Iterable[tuple[str, str, int]]) -> Matrix:
    """`confusions` holds a true label, the wrong answer and a number of rows. It need not be complete."""
    counts = Counter({(score.label, score.label): round(score.recall * score.support) for score in scores})
    involved: Counter[str] = Counter()
    for truth, answer, rows in confusions:
        counts[truth, answer] = rows
        involved.update({truth: rows, answer: rows})
    most_confused = sorted(scores, key=lambda score: (-involved[score.label], -score.support))[:MOST_LABELS]
    shown = sorted(most_confused, key=lambda score: score.label)

    answered = {answer for (_, answer), rows in counts.items() if rows}

    def line(truth: LabelScore) -> Line:
        def cell(rows: int, is_right: bool) -> Cell:
            return Cell(rows, is_right, ceil(_SHADES * rows / (truth.support or 1)))

        cells = [cell(counts[truth.label, answer.label], answer is truth) for answer in shown]
        other = cell(truth.support - sum(each.rows for each in cells), False)
        return Line(truth, cells, other, truth.label in answered)

    return Matrix([line(score) for score in shown], len(scores) - len(shown))
