"""Scoring the outcome of a trial against the true values of its rows. No I/O."""

from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from math import isfinite
from statistics import fmean, median
from typing import Any

from msgspec import Struct, structs

from registry.db.statements import as_json
from registry.learning import metrics
from registry.learning.metrics import Interval, LabelScore, NumberErrors
from registry.operations.trial_runs import RowOutcome
from registry.plans.recipes import Output
from registry.providers.pricing import dollars

SIGNIFICANCE_LEVEL = 0.05
# Stands for any true value that is not a declared label. A reviewer may name any column as the truth, but not read it.
UNDECLARED = "(not a declared value)"
_EXAMPLE_KEYS, _WRONG_KEYS = 3, 10
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), "true") | dict.fromkeys(
    ("false", "f", "no", "n", "0"), "false"
)

# The true value of each output that has one, for each grain.
Truths = Mapping[str, Mapping[str, Any]]


class Confusion(Struct, frozen=True):
    truth: str
    answer: str
    rows: int
    example_keys: list[Any]


class OutputScore(Struct, frozen=True):
    column: str
    # The rows that have a true value for this output.
    rows: int
    accuracy: float
    interval: Interval
    # Some of the rows that are wrong.
    wrong_keys: list[Any]
    # Both only for an output with a closed set of values. The commonest confusion is first.
    labels: list[LabelScore]
    confusions: list[Confusion]
    # Only for a number, over the rows that were answered.
    errors: NumberErrors | None


class Scores(Struct, kw_only=True):
    """The figures of one version on one sample. A row that failed counts as wrong."""

    # The share of rows with every output right. A decimal output counts only if nothing else is scored.
    accuracy: float | None = None
    interval: Interval | None = None
    failed: int = 0
    outputs: list[OutputScore] = []
    # Both come from the calls that gave the answers, even if those were made earlier.
    usd_per_1000_rows: float | None = None
    median_seconds: float | None = None


class Comparison(Struct, frozen=True):
    first: str
    second: str
    # The second one's accuracy minus the first one's.
    difference: float
    only_first_right: int
    only_second_right: int
    p_value: float
    is_significant: bool


def declared_labels(output: Output) -> list[str] | None:
    """Return the values that an output, or each item of its list, may have, as `comparable` spells them."""
    values = [True, False] if output.shape.kind == "boolean" else output.values or output.shape.labels
    return [_spelled(value, output) for value in values] if values else None


def allowed_labels(output: Output) -> list[str] | None:
    """Return the labels of an output that holds one of a closed set of values."""
    return None if output.shape.array else declared_labels(output)


def comparable(value: Any, output: Output) -> str:
    """Return a text that is equal for values that mean the same, whatever the type of the column that held them."""
    if output.shape.array and isinstance(value, list):
        items = [_label(item, output) for item in value]
        # Labels have no order.
        return as_json(sorted(set(items)) if output.values or output.shape.labels else items)
    return _label(value, output)


def _label(value: Any, output: Output) -> str:
    """People's labels often differ from the declared ones in letter case."""
    text = _spelled(value, output)
    allowed = [_spelled(label, output) for label in output.values or output.shape.labels or ()]
    return text if text in allowed else next((label for label in allowed if label.casefold() == text.casefold()), text)


def _spelled(value: Any, output: Output) -> str:
    text = value.strip() if isinstance(value, str) else as_json(value)
    if output.shape.kind == "boolean":
        return _BOOLEANS.get(text.lower(), text)
    if output.shape.kind in ("integer", "number") and _number(text) is not None:
        return f"{Decimal(text).normalize():f}"
    return text


def _number(text: str) -> float | None:
    try:
        number = float(Decimal(text))
    except (InvalidOperation, ValueError):
        return None
    return number if isfinite(number) else None


class ScoredTrial:
    """One version's answers beside the truth. A grain that `rows` lacks counts as failed."""

    def __init__(self, outputs: Sequence[Output], truths: Truths, rows: Mapping[str, RowOutcome]) -> None:
        self._outputs, self._rows = outputs, rows
        answers = {grain: row.values for grain, row in rows.items() if row.values is not None}
        self._failed = len(truths) - len(answers)
        # For each output and grain: the truth, and the answer or None.
        self._pairs = {
            output.column: {
                grain: (
                    comparable(truth[output.column], output),
                    comparable(answers[grain][output.column], output) if grain in answers else None,
                )
                for grain, truth in truths.items()
                if output.column in truth
            }
            for output in outputs
        }
        exact = [output for output in outputs if output.shape.kind != "number" or output.values] or outputs
        self.is_right: dict[str, bool] = {}
        for output in exact:
            for grain, (truth, answer) in self._pairs[output.column].items():
                self.is_right[grain] = self.is_right.get(grain, True) and truth == answer

    def scores(self, keys: Mapping[str, Any], *, has_price: bool) -> Scores:
        """`keys` gives each grain's key as users know it."""
        right, total = sum(self.is_right.values()), len(self.is_right)
        calls = [row.provenance for row in self._rows.values() if row.provenance]
        costs = [call.nanodollars for call in calls if call.nanodollars is not None and has_price]
        times = [call.milliseconds for call in calls if call.milliseconds is not None]
        return Scores(
            accuracy=right / total if total else None,
            interval=metrics.wilson_interval(right, total) if total else None,
            failed=self._failed,
            outputs=[self._score(output, keys) for output in self._outputs if self._pairs[output.column]],
            usd_per_1000_rows=dollars(round(fmean(costs) * 1000)) if costs else None,
            median_seconds=median(times) / 1000 if times else None,
        )

    def _score(self, output: Output, keys: Mapping[str, Any]) -> OutputScore:
        pairs, allowed = self._pairs[output.column], allowed_labels(output)
        grains = list(pairs)
        truths, answers = [truth for truth, _ in pairs.values()], [answer for _, answer in pairs.values()]
        wrong = [keys[grain] for grain, (truth, answer) in pairs.items() if truth != answer]
        labels, confusions = [], []
        if allowed:
            true_labels = [truth if truth in allowed else UNDECLARED for truth in truths]
            labels = metrics.label_scores(true_labels, answers)
            confusions = [
                Confusion(truth, answer, len(rows), [keys[grains[row]] for row in rows[:_EXAMPLE_KEYS]])
                for (truth, answer), rows in metrics.confusions(true_labels, answers).items()
            ]
        right = len(pairs) - len(wrong)
        return OutputScore(
            output.column,
            len(pairs),
            right / len(pairs),
            metrics.wilson_interval(right, len(pairs)),
            wrong[:_WRONG_KEYS],
            labels,
            confusions,
            _errors(truths, answers) if output.shape.kind in ("integer", "number") else None,
        )


def _errors(truths: list[str], answers: list[str | None]) -> NumberErrors | None:
    numbers = [
        (true, answered)
        for truth, answer in zip(truths, answers, strict=True)
        if (true := _number(truth)) is not None and (answered := _number(answer or "")) is not None
    ]
    return metrics.number_errors([pair[0] for pair in numbers], [pair[1] for pair in numbers]) if numbers else None


def compare(first: str, second: str, trials: Mapping[str, ScoredTrial]) -> Comparison:
    """Compare two named trials of the same rows."""
    one, other = trials[first].is_right, trials[second].is_right
    shared = one.keys() & other.keys()
    only_first = sum(one[grain] and not other[grain] for grain in shared)
    only_second = sum(other[grain] and not one[grain] for grain in shared)
    p_value = metrics.paired_p_value(only_first, only_second)
    difference = (only_second - only_first) / (len(shared) or 1)
    return Comparison(first, second, difference, only_first, only_second, p_value, p_value < SIGNIFICANCE_LEVEL)


def without_keys(score: OutputScore) -> OutputScore:
    """What is left holds nothing of any row, and may be kept for good."""
    confusions = [structs.replace(each, example_keys=[]) for each in score.confusions]
    return structs.replace(score, wrong_keys=[], confusions=confusions)
