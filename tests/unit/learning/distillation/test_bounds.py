"""The exact bounds, against SciPy's distributions, and the threshold that they certify."""

from random import Random

import pytest
from scipy import stats

from registry.learning.distillation import bounds, thresholds
from registry.learning.distillation.shapes import Audit, Certificate, Output, Task, Uncertified

TASK = Task([Output("topic", ["a", "b", "rare"])], 0.05)


@pytest.mark.parametrize(("differing", "rows"), [(0, 59), (3, 200), (40, 3000), (199, 200)])
def test_the_upper_share_is_that_of_clopper_and_pearson(differing, rows):
    expected = stats.beta.ppf(0.95, differing + 1, rows - differing)
    assert expected <= bounds.upper_share(differing, rows) <= expected + 1e-6


@pytest.mark.parametrize(("rate", "budget"), [(0.046, 261), (0.25, 25), (0.001, 50_000), (0.01, 10)])
def test_a_draw_allows_the_most_mistakes_that_one_row_too_many_would_rarely_show(rate, budget):
    allowed = bounds.allowed_in_draw(rate, budget, 0.05)
    assert stats.binom.cdf(allowed, budget + 1 + allowed, rate) <= 0.05
    assert stats.binom.cdf(allowed + 1, budget + 2 + allowed, rate) > 0.05


def sample(random, rows, chance_of_mistake):
    confidences = [random.random() for _ in range(rows)]
    return [Audit(each, ("a",), ("b" if random.random() < chance_of_mistake(each) else "a",)) for each in confidences]


def test_a_threshold_exceeds_the_tolerance_in_at_most_one_sample_in_twenty(monkeypatch):
    # Only the tolerance is to limit the threshold. Above a threshold t, the share 0.15 (1 - t)² of all rows differs.
    monkeypatch.setattr(thresholds.rare_labels, "lost_label", lambda *_: None)
    monkeypatch.setattr(thresholds, "USABLE_TOLERANCE", 1)
    random = Random(0)
    found = [thresholds.certify(TASK, sample(random, 200, lambda each: 0.3 * (1 - each)), 0) for _ in range(400)]
    shares = [0.15 * (1 - each.threshold) ** 2 for each in found if isinstance(each, Certificate)]
    assert len(shares) > 350
    assert 0 < sum(share > 0.05 for share in shares) <= 20


def test_a_small_sample_or_a_student_that_guesses_certifies_nothing():
    assert "too small" in thresholds.certify(TASK, sample(Random(0), 50, lambda _: 0), 0).reason
    assert thresholds.certify(TASK, sample(Random(0), 500, lambda _: 0.5), 0) == Uncertified(thresholds.TOO_UNSURE)


def test_a_student_that_never_gives_a_rare_label_is_refused_though_it_is_within_the_tolerance():
    random = Random(0)
    rows = sample(random, 495, lambda _: 0) + [Audit(random.random(), ("a",), ("rare",)) for _ in range(5)]
    assert "whose topic is rare" in thresholds.certify(TASK, rows, 0).reason
