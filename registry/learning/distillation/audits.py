"""Judging a serving student by its audits. A worker may import this module: it needs no library of `ml`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log

from registry.learning.distillation import rare_labels, thresholds
from registry.learning.distillation.shapes import Audit, Certificate, Fine, RaiseThreshold, StandDown, Task, Verdict

# `judge` needs no more than this number of the newest audits.
WINDOW = 3_000

_FIRST_RATE, _LEAST_RATE = 0.1, 0.03
# Shares of a limit that count as well and as drifted. Evidence of drift grows while the true share is above the limit.
_WELL, _DRIFTED = thresholds.USABLE_TOLERANCE, 1.65
# The log-likelihood ratio at which drift is taken as shown. Each differing row adds a little more than 1.
_EVIDENCE = 6.0
# A change may have begun some audits before the first that differs.
_AUDITS_BEFORE_DRIFT = 20
_LEAST_NEW_ANSWERS = 200


def sample_rows_needed(tolerance: float) -> int:
    """The size of a sample that certifies a student whose rows differ about half as often as the tolerance allows."""
    return ceil(12 / tolerance)


def rate(tolerance: float, audits_so_far: int) -> float:
    """The chance with which to audit a row. It falls once a student has been audited for long enough."""
    return max(_LEAST_RATE, _FIRST_RATE * min(1.0, 2 * sample_rows_needed(tolerance) / max(audits_so_far, 1)))


def is_retraining_due(training_rows: int, new_answers: int) -> bool:
    """Whether enough answers have been bought since a student was trained for a new one to do better."""
    return new_answers >= max(_LEAST_NEW_ANSWERS, training_rows // 2)


def judge(task: Task, threshold: float, audits: Sequence[Audit]) -> Verdict:
    """Look for drift in one student's audits, which are in the order of their rows."""
    good, reason = _drift(task, threshold, audits)
    if reason is None:
        return Fine(good)
    raised = thresholds.certify(task, audits[good:], training_rows=0)
    if isinstance(raised, Certificate) and _drift(task, raised.threshold, audits)[1] is None:
        return RaiseThreshold(good, raised.threshold)
    return StandDown(good, reason)


@dataclass
class _Watch:
    """Page's cumulative sum: the evidence that the share of differing rows has been above `limit` since some audit."""

    limit: float
    evidence: float = 0.0
    # The number of audits when there last was no evidence.
    good: int = 0

    def add(self, audits: int, differs: bool) -> None:
        well, drifted = _WELL * self.limit, min(_DRIFTED * self.limit, (1 + self.limit) / 2)
        self.evidence += log(drifted / well) if differs else log((1 - drifted) / (1 - well))
        if self.evidence <= 0:
            self.evidence, self.good = 0.0, audits


def _drift(task: Task, threshold: float, audits: Sequence[Audit]) -> tuple[int, str | None]:
    """Return the number of good audits, and what went wrong after them, if anything did."""
    overall = _Watch(task.tolerance)
    by_label: dict[rare_labels.Label, _Watch] = defaultdict(lambda: _Watch(rare_labels.MAX_LOSS))
    label_evidence = log(10 * sum(len(output.values) for output in task.outputs))
    for count, audit in enumerate(audits, 1):
        lost = rare_labels.missed(audit.predicted, audit.answer) if audit.confidence >= threshold else []
        overall.add(count, bool(lost))
        if overall.evidence >= _EVIDENCE:
            return _before(overall.good), "audits show that more rows differ from the model than the tolerance allows"
        for label in enumerate(audit.answer):
            by_label[label].add(count, label in lost)
            if by_label[label].evidence >= label_evidence:
                return _before(min(by_label[label].good, overall.good)), rare_labels.reason(task.outputs, label)
    return _before(
        min(watch.good for watch in [overall, *by_label.values()] if watch.evidence or watch is overall)
    ), None


def _before(good: int) -> int:
    return max(0, good - _AUDITS_BEFORE_DRIFT)
