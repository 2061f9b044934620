"""Exact binomial bounds on the rows that differ."""

from bisect import bisect_left
from math import exp, lgamma, log, log1p

# The chance that a certified bound is wrong.
RISK = 0.05
_STEPS = 1_000_000


def chance_of_at_most(count: int, trials: int, rate: float) -> float:
    """The binomial distribution's cumulative probability."""
    if count >= trials or rate <= 0:
        return 1.0
    if rate >= 1:
        return 0.0
    ways = lgamma(trials + 1)
    return sum(
        exp(ways - lgamma(hits + 1) - lgamma(trials - hits + 1) + hits * log(rate) + (trials - hits) * log1p(-rate))
        for hits in range(count + 1)
    )


def upper_share(differing: int, rows: int, risk: float = RISK) -> float:
    """The Clopper-Pearson upper bound on the share of all rows that differ, from a random sample's counts."""
    step = bisect_left(range(_STEPS), True, key=lambda at: chance_of_at_most(differing, rows, at / _STEPS) <= risk)
    return step / _STEPS


def allowed_in_sample(rows: int, tolerance: float, risk: float) -> int:
    """The most differing rows in a sample of an endless stream that still certify the tolerance, or -1."""
    return bisect_left(range(rows), True, key=lambda count: chance_of_at_most(count, rows, tolerance) > risk) - 1


def allowed_in_draw(rate: float, budget: int, risk: float) -> int:
    """The most differing rows among those drawn at `rate` that still leave at most `budget` undrawn ones, or -1."""
    count = 0
    while count <= budget and chance_of_at_most(count, budget + 1 + count, rate) <= risk:
        count += 1
    return count - 1


def upper_undrawn(differing: int, rate: float, budget: int, risk: float) -> int:
    """The upper bound on the differing rows that were not drawn, given that `allowed_in_draw` allows `differing`."""
    return bisect_left(
        range(budget), True, key=lambda left: chance_of_at_most(differing, left + 1 + differing, rate) <= risk
    )
