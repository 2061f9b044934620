"""Deciding what the rows of a distilled pipeline need, and the hash that marks a student's row."""

from hashlib import sha256

from registry.plans.plan import Plan
from registry.queue.outcomes import Mark
from registry.queue.rows import GrainRow
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.triage import Triage


def student_hash(plan: Plan, request_hash: str) -> str:
    """Return the `_request_hash` of a student's row.

    It is not the request's own, so the row is never taken for the model's answer, or for a person's edit of that.
    """
    tolerance = plan.distill.tolerance if plan.distill else None
    return sha256(f"student {tolerance} {request_hash}".encode()).hexdigest()[:32]


class StudentTriage(Triage):
    def __init__(
        self, settings: Settings, pipeline: Pipeline, requests: RequestBuilder, *, has_target: bool = True
    ) -> None:
        super().__init__(settings, pipeline, requests, has_target=has_target)
        self._keeps_texts = True

    def _holds_answer(self, mark: Mark, row: GrainRow, request_hash: str) -> bool:
        """A backfill leaves a student's row as it is. A live mark does not, and nor does a redo after drift."""
        if super()._holds_answer(mark, row, request_hash):
            return True
        if mark.live or mark.force == "student":
            return False
        return row.result_hash is not None and row.result_hash == student_hash(self._plan, request_hash)
