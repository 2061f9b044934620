"""The scores equal those of scikit-learn and SciPy."""

import random

import pytest
from scipy import stats
from sklearn import metrics as reference

from registry.learning import metrics


@pytest.mark.parametrize("seed", range(10))
def test_precision_recall_and_confusions(seed):
    draw = random.Random(seed)
    truths = draw.choices("abcdef", weights=[9, 5, 3, 1, 1, 0], k=draw.randint(1, 200))
    predictions = [truth if draw.random() < 0.6 else draw.choice([*"abcdf", None]) for truth in truths]
    scores = metrics.label_scores(truths, predictions)
    labels, filled = [score.label for score in scores], [label or "failed" for label in predictions]

    expected = reference.precision_recall_fscore_support(truths, filled, labels=labels, zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [getattr(score, name) for score in scores] == pytest.approx(list(values))
    matrix = reference.confusion_matrix(truths, filled, labels=labels)
    assert {pair: len(rows) for pair, rows in metrics.confusions(truths, predictions).items()} == {
        (truth, predicted): matrix[row, column]
        for row, truth in enumerate(labels)
        for column, predicted in enumerate(labels)
        if row != column and matrix[row, column]
    }


def test_errors_of_numbers():
    draw = random.Random(1)
    truths = [draw.gauss(10, 3) for _ in range(100)]
    predictions = [truth + draw.gauss(0, 1) for truth in truths]
    errors = metrics.number_errors(truths, predictions)
    assert errors.mean_absolute == pytest.approx(reference.mean_absolute_error(truths, predictions))
    assert errors.root_mean_squared == pytest.approx(reference.root_mean_squared_error(truths, predictions))
    assert errors.r2 == pytest.approx(reference.r2_score(truths, predictions))
    assert metrics.number_errors([2, 2], [1, 3]).r2 is None


@pytest.mark.parametrize(("right", "total"), [(0, 1), (1, 1), (0, 50), (45, 50), (850, 1000)])
def test_the_interval_of_an_accuracy(right, total):
    interval, expected = (
        metrics.wilson_interval(right, total),
        stats.binomtest(right, total).proportion_ci(0.95, "wilson"),
    )
    assert (interval.low, interval.high) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize(("first", "second"), [(0, 1), (5, 5), (0, 6), (30, 12), (1400, 1500)])
def test_the_paired_test(first, second):
    assert metrics.paired_p_value(first, second) == pytest.approx(stats.binomtest(first, first + second).pvalue)
    assert metrics.paired_p_value(0, 0) == 1
