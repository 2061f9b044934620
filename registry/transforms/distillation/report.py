"""The state of pipelines' distillation, as the status and the metrics show it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from registry.db.database import Transaction
from registry.providers.pricing import dollars
from registry.queue import distillations
from registry.queue.distillations import Distillation
from registry.state import counters
from registry.state.pipelines import Pipeline

# choosing:    a backfill waits while rounds choose which of its rows the model answers
# serving:     a student answers the rows that it is sure of
# uncertified: no student has been certified, so the model answers
# stood_down:  audits found drift, so the model answers until a new student is certified
# unattended:  no worker reviews the pipeline, so the model answers
Phase = Literal["choosing", "serving", "uncertified", "stood_down", "unattended"]


class DistillationReport(Struct, frozen=True):
    phase: Phase
    # None while a student serves.
    reason: str | None
    tolerance: float
    # As `name@version`.
    student: str | None
    stood_down_at: datetime | None
    # The rows that have been written since `distill` was declared. A row counts again each time that it is written.
    student_rows: int
    model_rows: int
    # None until a row is written.
    student_share: float | None
    # The student's rows that were marked again after drift.
    redone_rows: int
    stand_downs: int
    # The random rows behind the next two figures: the latest audits, or at first the sample that certified the student.
    audited_rows: int
    # The share of those that would have got the model's answer, and the least that it is with 95% confidence.
    # Both are None while there is no student.
    agreement: float | None
    agreement_bound: float | None
    calls_saved: int
    # None until the price of a row is known.
    usd_saved: float | None


def reports(tx: Transaction, wanted: Sequence[Pipeline]) -> dict[int, DistillationReport]:
    """Return a report for each of these pipelines that is distilled, by its id. The others cost no query."""
    distilled = {pipeline.id: pipeline for pipeline in wanted if pipeline.plan and pipeline.plan.distill}
    if not distilled:
        return {}
    totals = counters.read(tx, list(distilled))
    return {
        state.pipeline_id: _report(tx, distilled[state.pipeline_id], state, totals[state.pipeline_id])
        for state in distillations.current_of(tx, list(distilled))
    }


def _report(
    tx: Transaction, pipeline: Pipeline, state: Distillation, totals: Mapping[str, float]
) -> DistillationReport:
    # Imported here, since a status of undistilled pipelines must start quickly.
    from registry.learning import artifacts

    student = artifacts.by_id(tx, state.student_id) if state.student_id else None
    student_rows, redone_rows = int(totals.get("rows_by_student", 0)), int(totals.get("rows_redone", 0))
    model_rows = int(totals.get("rows_by_model", 0))
    saved_rows = max(0, student_rows - redone_rows)
    phase, reason = _phase(pipeline, state)
    return DistillationReport(
        phase=phase,
        reason=reason,
        tolerance=state.tolerance,
        student=student.reference if student else None,
        stood_down_at=state.stood_down_at,
        student_rows=student_rows,
        model_rows=model_rows,
        student_share=student_rows / (student_rows + model_rows) if student_rows + model_rows else None,
        redone_rows=redone_rows,
        stand_downs=int(totals.get("stand_downs", 0)),
        audited_rows=state.sample_rows if student else 0,
        agreement=1 - state.differing_rows / state.sample_rows if student and state.sample_rows else None,
        agreement_bound=1 - state.bound if student and state.bound is not None else None,
        calls_saved=saved_rows // pipeline.deployed.limits.rows_per_call,
        usd_saved=dollars(saved_rows * state.row_nanodollars) if state.row_nanodollars else None,
    )


def _phase(pipeline: Pipeline, state: Distillation) -> tuple[Phase, str | None]:
    if pipeline.active and not state.has_trainer:
        return "unattended", "no worker takes the queue training, so the model answers every row"
    if state.has_trainer and not state.is_attended:
        return "unattended", f"the model answers every row, since {state.reason or 'training keeps failing'}"
    if state.in_rounds:
        return "choosing", "the backfill waits while a student is trained on the rows that are chosen for the model"
    if state.student_id:
        return "serving", None
    if state.stood_down_at:
        return "stood_down", f"the student stood down: {state.reason}"
    return "uncertified", f"no student is certified: {state.reason or 'the model has answered too few rows so far'}"
