"""Audits leave a good student alone, and notice drift and a lost label."""

from random import Random

import pytest

from registry.learning.distillation import audits
from registry.learning.distillation.shapes import Audit, Fine, Output, RaiseThreshold, StandDown, Task

TASK = Task([Output("topic", ["a", "b", "rare"])], 0.05)
THRESHOLD = 0.2


def stream(random, count, differs=lambda confidence: 0.025, rare_is_lost=False):
    made = []
    for _ in range(count):
        confidence, (answer, other) = random.random(), random.sample("ab", 2)
        predicted = other if random.random() < differs(confidence) else answer
        if random.random() < 0.01:
            answer, predicted = "rare", "a" if rare_is_lost else "rare"
        made.append(Audit(confidence, (predicted,), (answer,)))
    return made


def first_alarm(made, start):
    for count in range(start, len(made) + 1, 25):
        if not isinstance(verdict := audits.judge(TASK, THRESHOLD, made[:count]), Fine):
            return count, verdict
    raise AssertionError("the audits noticed nothing")


def test_a_student_within_its_tolerance_is_seldom_disturbed():
    verdicts = [audits.judge(TASK, THRESHOLD, stream(Random(seed), 1000)) for seed in range(20)]
    assert sum(isinstance(verdict, Fine) and verdict.good_audits > 500 for verdict in verdicts) >= 18


def test_mistakes_below_the_threshold_are_no_drift():
    made = stream(Random(0), 1000, lambda confidence: confidence < THRESHOLD)
    assert isinstance(audits.judge(TASK, THRESHOLD, made), Fine)


@pytest.mark.parametrize("seed", range(5))
def test_a_sudden_change_stands_the_student_down_from_before_the_change(seed):
    random = Random(seed)
    count, verdict = first_alarm(stream(random, 300) + stream(random, 200, lambda _: 0.4), 300)
    assert isinstance(verdict, StandDown)
    assert 100 < verdict.good_audits <= 300 < count <= 350


def test_slight_drift_among_the_less_sure_rows_raises_the_threshold():
    random = Random(1)
    made = stream(random, 300) + stream(random, 1500, lambda confidence: 0.3 if confidence < 0.45 else 0.005)
    verdict = audits.judge(TASK, THRESHOLD, made)
    assert isinstance(verdict, RaiseThreshold)
    assert isinstance(audits.judge(TASK, verdict.threshold, made), Fine)
    assert sum(row.confidence >= verdict.threshold and row.predicted != row.answer for row in made[300:]) <= 0.05 * 1500


def test_a_rare_label_that_starts_to_be_lost_stands_the_student_down():
    random = Random(0)
    _, verdict = first_alarm(stream(random, 500) + stream(random, 1000, rare_is_lost=True), 500)
    assert isinstance(verdict, StandDown)
    assert (verdict.good_audits <= 500, "whose topic is rare" in verdict.reason) == (True, True)


def test_audits_get_rarer_and_never_stop():
    rates = [audits.rate(0.05, so_far) for so_far in (0, 400, 1000, 10**9)]
    assert rates == sorted(rates, reverse=True)
    assert (rates[0], rates[-1]) == (0.1, 0.03)
