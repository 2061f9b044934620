"""Scores of predictions against the truth. They need no library, so `rowmill eval` works without the extra `ml`."""

from collections import Counter
from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean

from msgspec import Struct

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Interval(Struct, frozen=True):
    low: float
    high: float


class LabelScore(Struct, frozen=True):
    """A ratio with nothing to divide by is 0."""

    label: str
    precision: float
    recall: float
    f1: float
    # The rows whose true label this is.
    support: int


class NumberErrors(Struct, frozen=True):
    mean_absolute: float
    root_mean_squared: float
    # The share of the truth's variance that is explained, or None if the truth has none.
    r2: float | None


def wilson_interval(right: int, total: int) -> Interval:
    """Return the confidence interval of a share. Unlike the normal approximation, it holds near 0 and 1."""
    return interval_of_share(right / total, total, _Z)


def interval_of_share(share: float, total: int, sigmas: float) -> Interval:
    """Return Wilson's interval for a share among `total` rows, at this many standard deviations."""
    spread = sigmas**2 / total
    centre = (share + spread / 2) / (1 + spread)
    half_width = sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Interval(max(0.0, centre - half_width), min(1.0, centre + half_width))


def label_scores(truths: Sequence[str], predictions: Sequence[str | None]) -> list[LabelScore]:
    """Score each label that is true or predicted. A prediction of None is a miss, and counts against no label."""
    true, predicted = Counter(truths), Counter(label for label in predictions if label is not None)
    right = Counter(truth for truth, prediction in zip(truths, predictions, strict=True) if truth == prediction)
    return [
        LabelScore(
            label,
            right[label] / (predicted[label] or 1),
            right[label] / (true[label] or 1),
            2 * right[label] / (true[label] + predicted[label]),
            true[label],
        )
        for label in sorted(true | predicted)
    ]


def confusions(truths: Sequence[str], predictions: Sequence[str | None]) -> dict[tuple[str, str], list[int]]:
    """Return the positions of the rows for each pair of a truth and a wrong prediction, the commonest pair first."""
    positions: dict[tuple[str, str], list[int]] = {}
    for position, (truth, prediction) in enumerate(zip(truths, predictions, strict=True)):
        if prediction is not None and prediction != truth:
            positions.setdefault((truth, prediction), []).append(position)
    return dict(sorted(positions.items(), key=lambda entry: (-len(entry[1]), entry[0])))


def number_errors(truths: Sequence[float], predictions: Sequence[float]) -> NumberErrors:
    errors = [prediction - truth for truth, prediction in zip(truths, predictions, strict=True)]
    squared, mean = fmean(error * error for error in errors), fmean(truths)
    variance = fmean((truth - mean) * (truth - mean) for truth in truths)
    return NumberErrors(fmean(map(abs, errors)), sqrt(squared), 1 - squared / variance if variance else None)


def paired_p_value(only_first_right: int, only_second_right: int) -> float:
    """Return how likely so uneven a split is between two equally good models that judged the same rows.

    This is McNemar's exact test, two-sided. Rows that both got right, or both got wrong, carry no information.
    """
    differing, fewer = only_first_right + only_second_right, min(only_first_right, only_second_right)
    p_value: float = 2 * sum(comb(differing, count) for count in range(fewer + 1)) / 2**differing
    return min(1.0, p_value)
