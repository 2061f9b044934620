"""The conditions of a quality gate, and the decision that they give. This needs no library of the extra `ml`."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from registry.errors import suggest
from registry.learning.records import EvaluationRecord

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?"
_CONDITION = re.compile(
    rf"\s*(?P<metric>[^<>=\s].*?)\s*(?P<sign>[<>]=?|==?)\s*"
    rf"(?:(?P<number>{_NUMBER})|baseline(?:\s*(?P<operation>[-+*])\s*(?P<operand>{_NUMBER}))?)\s*"
)
_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt, "=": operator.eq}
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
# In binary, 0.93 - 0.01 is more than 0.92.
_DIGITS = 12


class Condition(NamedTuple):
    text: str
    metric: str
    sign: str
    # None to compare with the baseline's metric, after applying `operation` and `operand` to that.
    bound: float | None
    operation: str = "+"
    operand: float = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        if not (match := _CONDITION.fullmatch(text)):
            raise ValueError("should be like `accuracy >= 0.9`, `f1 >= baseline - 0.01` or `rmse <= baseline * 1.05`")
        bound = float(match["number"]) if match["number"] else None
        sign, operand = match["sign"].replace("==", "="), float(match["operand"] or 0)
        return cls(text.strip(), match["metric"], sign, bound, match["operation"] or "+", operand)


class Verdict(NamedTuple):
    is_met: bool
    text: str


def with_baseline(conditions: Sequence[Condition]) -> list[Condition]:
    """If no condition names the baseline, add that none of their metrics may be worse than the baseline's."""
    if any(condition.bound is None for condition in conditions):
        return list(conditions)
    texts = dict.fromkeys(f"{each.metric} {each.sign[0]}= baseline" for each in conditions if each.sign != "=")
    return [*conditions, *map(Condition.parse, texts)]


def judge(condition: Condition, evaluation: EvaluationRecord, baseline: EvaluationRecord | None) -> Verdict:
    """Test one condition of a quality gate. It is unmet if its metric or a comparable baseline is missing."""

    def unmet(reason: str) -> Verdict:
        return Verdict(False, f"{condition.text} fails: {reason}")

    known, metric, bound = metrics_of(evaluation), condition.metric, condition.bound
    if metric not in known:
        hint = suggest(metric, known) or f"; it has {', '.join(evaluation.metrics) or 'none'}"
        return unmet(f"the evaluation has no metric {metric}{hint}")
    facts = f"it is {known[metric]:.6g}"
    if bound is None:
        if baseline is None:
            return unmet("there is no baseline evaluation")
        if difference := incomparability(evaluation, baseline):
            return unmet(f"the baseline is not comparable, because {difference}")
        if (before := metrics_of(baseline).get(metric)) is None:
            return unmet(f"the baseline has no metric {metric}")
        bound = _OPERATIONS[condition.operation](before, condition.operand)
        facts += f", and {before:.6g} for {baseline.model}"
    if _COMPARISONS[condition.sign](round(known[metric], _DIGITS), round(bound, _DIGITS)):
        return Verdict(True, f"{condition.text} holds: {facts}")
    return unmet(facts)


def metrics_of(evaluation: EvaluationRecord) -> dict[str, float]:
    """Every name that a condition may use, with those for single classes such as `recall[urgent]`."""
    known: dict[str, float] = {"rows": evaluation.data.rows, "unusable_rows": evaluation.unusable_rows}
    for output in evaluation.outputs:
        own = dict(output.metrics)
        for score in output.classes:
            own |= {f"{name}[{score.label}]": getattr(score, name) for name in ("precision", "recall", "f1")}
        known |= {f"{output.label}.{name}": value for name, value in own.items()}
        if len(evaluation.outputs) == 1:
            known |= own
    return known


def incomparability(evaluation: EvaluationRecord, baseline: EvaluationRecord) -> str | None:
    """Why two evaluations may not be compared, or None if they may."""
    ours, theirs = (
        {(output.label, output.task): output.rows for output in each.outputs} for each in (evaluation, baseline)
    )
    if ours.keys() != theirs.keys():
        return "its model predicts something else"
    if evaluation.data.digest != baseline.data.digest:
        return "it was measured on other rows"
    if ours != theirs:
        return "the two models could not predict the same number of rows"
    return None
