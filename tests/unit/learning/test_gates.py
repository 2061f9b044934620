"""Metrics, the conditions of a quality gate, and how the steps of a training job may be wired."""

import random

import pytest

from registry.errors import Invalid
from registry.kinds.job.declaration import Job
from registry.learning import gates, scoring
from registry.learning.gates import Condition
from registry.learning.records import DataRecord, EvaluationRecord
from tests.harness.training import GATE, READ, SCORE, SPLIT, TRAIN


def evaluation(right, digest="rows", label="y"):
    scores = scoring.of_classes(label, ["a"] * 100, ["a"] * right + ["b"] * (100 - right))
    return EvaluationRecord("m@1", DataRecord(100, "test", digest, []), 0, scores.metrics, [scores])


@pytest.mark.parametrize(
    ("condition", "baseline", "text"),
    [
        ("accuracy >= 0.92", None, "holds: it is 0.92"),
        ("accuracy>.92", None, "fails: it is 0.92"),
        ("y.recall[a] == 0.92", None, "holds"),
        ("acuracy >= 0", None, "fails: the evaluation has no metric acuracy; did you mean 'accuracy'?"),
        ("rmse <= 1e9", None, "fails: the evaluation has no metric rmse"),
        ("accuracy >= baseline - 0.01", evaluation(93), "holds: it is 0.92, and 0.93 for m@1"),
        ("accuracy >= baseline", evaluation(93), "fails: it is 0.92, and 0.93 for m@1"),
        ("accuracy >= baseline * 0.5", evaluation(93), "holds"),
        (
            "accuracy >= baseline",
            evaluation(1, digest="other"),
            "not comparable, because it was measured on other rows",
        ),
        ("accuracy >= baseline", evaluation(1, label="z"), "not comparable, because its model predicts something else"),
        ("accuracy >= baseline", None, "fails: there is no baseline evaluation"),
    ],
)
def test_a_condition_holds_only_on_evidence(condition, baseline, text):
    verdict = gates.judge(Condition.parse(condition), evaluation(92), baseline)
    assert text in verdict.text
    assert verdict.is_met == text.startswith("holds")


def test_a_baseline_that_no_condition_names_must_not_be_better():
    conditions = gates.with_baseline([Condition.parse("f1 > 0.5"), Condition.parse("rmse < 3")])
    assert [condition.text for condition in conditions[2:]] == ["f1 >= baseline", "rmse <= baseline"]


@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_are_those_of_scikit_learn(seed):
    from sklearn import metrics

    chance = random.Random(seed)
    truths, predictions = (chance.choices("abc", k=50) for _ in range(2))
    scores = [(chance.randrange(5) / 4, truth == "a") for truth in truths]
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truths, predictions, average="macro")
    assert scoring.of_classes("y", truths, predictions, scoring.roc_auc(scores)).metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truths, predictions),
            "balanced_accuracy": metrics.balanced_accuracy_score(truths, predictions),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "roc_auc": metrics.roc_auc_score([truth for _, truth in scores], [score for score, _ in scores]),
        }
    )


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (SCORE | {"model": "parts"}, "model: takes a model, but parts is of type split, which gives rows"),
        (SCORE | {"input": "fit"}, "input: fit is of type train, which gives no rows"),
        (GATE | {"evaluation": "fit"}, "takes an evaluation, but fit is of type train, which gives a model"),
        (GATE | {"conditions": ["accuracy is high"]}, "should be like `accuracy >= 0.9`"),
        (GATE | {"conditions": ["f1 > baseline"]}, "baseline must name another evaluate step"),
        (TRAIN | {"layers": [3]}, "layers: is no setting of logistic_regression, which takes only c, balance"),
        (TRAIN | {"features": ["churned"]}, "holds churned, which is a label"),
        (TRAIN | {"task": "regression"}, "should be classification for logistic_regression"),
        (SPLIT | {"test": 0.6, "validation": 0.4}, "leaves no rows to train on"),
    ],
)
def test_a_job_that_cannot_work_is_refused_when_it_is_saved(last, message):
    steps = [READ | {"table": "t"}, SPLIT, TRAIN | {"save_as": "m"}, SCORE, last | {"name": "last"}]
    steps[-1].pop("save_as", None)
    with pytest.raises(Invalid) as refusal:
        Job.parse({"name": "job", "kind": "job", "steps": steps})
    assert message in str(refusal.value)
