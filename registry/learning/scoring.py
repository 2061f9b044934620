"""An evaluation's metrics, from labels and predictions. This needs no library of the extra `ml`."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import islice
from statistics import fmean

from registry.learning import metrics
from registry.learning.records import Confusion, OutputScores

CLASS_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc")
AMOUNT_METRICS = ("mae", "mse", "rmse", "r2")

_CONFUSIONS = 20


def of_classes(
    label: str, truths: Sequence[str], predictions: Sequence[str | None], auc: float | None = None
) -> OutputScores:
    """A row without a prediction counts as wrong. Precision, recall and F1 are the means over the classes."""
    classes = metrics.label_scores(truths, predictions)
    right = sum(truth == prediction for truth, prediction in zip(truths, predictions, strict=True))
    scores = {
        "accuracy": right / len(truths),
        "balanced_accuracy": fmean(each.recall for each in classes if each.support),
        "precision": fmean(each.precision for each in classes),
        "recall": fmean(each.recall for each in classes),
        "f1": fmean(each.f1 for each in classes),
    }
    if auc is not None:
        scores["roc_auc"] = auc
    commonest = islice(metrics.confusions(truths, predictions).items(), _CONFUSIONS)
    confusions = [Confusion(truth, predicted, len(rows)) for (truth, predicted), rows in commonest]
    interval = metrics.wilson_interval(right, len(truths))
    return OutputScores(label, "classification", len(truths), scores, interval, classes, confusions)


def of_amounts(label: str, truths: Sequence[float], predictions: Sequence[float]) -> OutputScores:
    scores = {}
    if truths:
        errors = metrics.number_errors(truths, predictions)
        scores = {"mae": errors.mean_absolute, "mse": errors.root_mean_squared**2, "rmse": errors.root_mean_squared}
        if errors.r2 is not None:
            scores["r2"] = errors.r2
    return OutputScores(label, "regression", len(truths), scores)


def roc_auc(scored: Sequence[tuple[float, bool]]) -> float | None:
    """The chance that a positive row has a higher score than a negative one, or None if either kind is missing."""
    positives = sorted(score for score, is_positive in scored if is_positive)
    negatives = sorted(score for score, is_positive in scored if not is_positive)
    # A tie counts as half a win.
    wins = sum(bisect_left(negatives, score) + bisect_right(negatives, score) for score in positives) / 2
    return wins / (len(positives) * len(negatives)) if positives and negatives else None


def by_name(outputs: Sequence[OutputScores]) -> dict[str, float]:
    """The metrics under the names that users write: `accuracy`, or `label.accuracy` if there are several labels."""
    if len(outputs) == 1:
        return outputs[0].metrics
    return {f"{output.label}.{name}": value for output in outputs for name, value in output.metrics.items()}


def as_text(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
