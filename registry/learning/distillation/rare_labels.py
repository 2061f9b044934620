"""Telling from a sample whether a student loses a label, which the tolerance alone would allow if the label is rare."""

from collections import Counter
from collections.abc import Iterable, Mapping

from registry.learning.distillation import bounds
from registry.learning.distillation.shapes import Answer, Output

# An output's position, and one of its values.
Label = tuple[int, str]

# The share of a label's rows that may get another value.
MAX_LOSS = 0.2
# With fewer rows of a label, a sample cannot show whether the student's confidence finds its mistakes on that label.
_FEW_ROWS = 20
# The accepted chance that mistakes which fall evenly on all labels make any of them look lost.
_FALSE_ALARMS = 0.1


def labels_of(answers: Iterable[Answer]) -> Counter[Label]:
    return Counter(label for answer in answers for label in enumerate(answer))


def missed(predicted: Answer, answer: Answer) -> list[Label]:
    return [(output, value) for output, value in enumerate(answer) if predicted[output] != value]


def reason(outputs: list[Output], label: Label) -> str:
    return f"the student loses too many of the rows whose {outputs[label[0]].name} is {label[1]}"


def lost_label(
    rows: Counter[Label],
    lost: Counter[Label],
    mistaken: Counter[Label],
    student_share: float,
    allowed: int,
    loss_limits: Mapping[Label, float],
) -> Label | None:
    """Return a label that is being lost, if any. The counts are of a sample's rows, by the model's answer.

    `lost` counts the student's mistakes on the rows that it would answer, and `mistaken` those on all rows. The
    tolerance leaves room for `allowed` lost rows in all, and `loss_limits` lost rows of a label stand for a loss of
    MAX_LOSS. A label with few rows is also judged as if the mistakes on it were as confident as the other answers.
    """
    of_few_rows = {label: loss_limits[label] / student_share for label in rows if rows[label] < _FEW_ROWS}
    even_rate = allowed / rows.total()
    return _excessive(rows, lost, loss_limits, even_rate) or _excessive(rows, mistaken, of_few_rows, MAX_LOSS)


def _excessive(
    rows: Counter[Label], mistakes: Counter[Label], limits: Mapping[Label, float], usual_rate: float
) -> Label | None:
    suspects = [label for label in sorted(mistakes) if label in limits and mistakes[label] > limits[label]]
    if not suspects:
        return None
    # Among many labels, some get a mistake or two by chance.
    worst = max(suspects, key=mistakes.__getitem__)
    false_alarms = sum(
        1 - bounds.chance_of_at_most(max(mistakes[worst] - 1, int(limit)), rows[label], usual_rate)
        for label, limit in limits.items()
        if label != worst and rows[label] < _FEW_ROWS
    )
    return worst if false_alarms <= _FALSE_ALARMS or rows[worst] >= _FEW_ROWS else None
