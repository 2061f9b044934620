"""Finding the confidence from which a student may answer rows that it has not seen."""

from collections import Counter
from collections.abc import Sequence

from registry.learning.distillation import bounds, rare_labels
from registry.learning.distillation.shapes import Audit, Certificate, Task, Uncertified

# A student that answers fewer rows, or is wrong on more of those that it answers, has learned too little to serve.
MIN_STUDENT_SHARE = 0.25
MAX_STUDENT_ERRORS = 0.25
TOO_UNSURE = "the student agrees with the model on too few rows for this tolerance"
# A threshold uses at most this share of the tolerance, so that audits can tell drift from chance.
USABLE_TOLERANCE = 0.55
# The model gets at least this share of the rows. Rows of a new kind are among the least sure, and the sample has none.
_LEAST_SURE_SHARE = 0.05
# Keeps a threshold above a confidence after either has been stored as a 32-bit number.
_JUST_ABOVE = 1e-6


def certify(
    task: Task, sample: Sequence[Audit], training_rows: int, *, risk: float = bounds.RISK, outside_rows: int = 0
) -> Certificate | Uncertified:
    """Return the lowest threshold that a random sample certifies. The student must not depend on that sample.

    A higher threshold never lets more rows differ, so trying them all spends `risk` only once. With `outside_rows`, the
    bound also holds for that number of rows, which the sample was drawn from among.
    """
    allowed = bounds.allowed_in_sample(len(sample), task.tolerance, risk)
    allowed = min(allowed, int(USABLE_TOLERANCE * task.tolerance * len(sample)))
    if outside_rows:
        rate = len(sample) / (len(sample) + outside_rows)
        allowed = min(allowed, bounds.allowed_in_draw(rate, int(task.tolerance * outside_rows), risk))
    if allowed < 0:
        return Uncertified(f"a sample of {len(sample):,} rows is too small for this tolerance")
    mistakes = sorted((row for row in sample if row.predicted != row.answer), key=lambda row: -row.confidence)
    rows = rare_labels.labels_of(row.answer for row in sample)
    loss_limits = {label: rare_labels.MAX_LOSS * count for label, count in rows.items()}
    mistaken, reason = _missed(mistakes), TOO_UNSURE
    lowest = sorted(row.confidence for row in sample)[int(_LEAST_SURE_SHARE * len(sample))] - _JUST_ABOVE
    for count in range(min(allowed, len(mistakes)), -1, -1):
        threshold = max(lowest, mistakes[count].confidence + _JUST_ABOVE) if count < len(mistakes) else lowest
        answered = sum(row.confidence >= threshold for row in sample)
        if answered < MIN_STUDENT_SHARE * len(sample):
            break
        differing = [row for row in mistakes if row.confidence >= threshold]
        if label := rare_labels.lost_label(
            rows, _missed(differing), mistaken, answered / len(sample), allowed, loss_limits
        ):
            reason = rare_labels.reason(task.outputs, label)
        elif len(differing) <= MAX_STUDENT_ERRORS * answered:
            # The threshold was chosen by the count of mistakes, so only that count's bound is valid.
            bound = min(bounds.upper_share(allowed, len(sample), risk), task.tolerance)
            return Certificate(threshold, bound, len(sample), answered, len(differing), training_rows)
    return Uncertified(reason)


def _missed(rows: Sequence[Audit]) -> Counter[rare_labels.Label]:
    return Counter(label for row in rows for label in rare_labels.missed(row.predicted, row.answer))
