"""Approve or reject a model by its evaluation. A rejection withholds the steps that depend on the gate."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from registry.db.database import Transaction
from registry.declarations.workflows import Word
from registry.errors import Location
from registry.kinds.job import decisions
from registry.kinds.job.context import StepContext
from registry.kinds.job.ports import Wire
from registry.kinds.job.step import Step
from registry.learning import artifacts, gates
from registry.learning.artifacts import Artifact
from registry.learning.gates import Condition
from registry.learning.records import EvaluationRecord
from registry.runs.states import SUCCESSFUL, UNFINISHED
from registry.state import audit


def _is_a_condition(text: str) -> str:
    Condition.parse(text)
    return text


class QualityGate(Step):
    evaluation: Word
    baseline: Word | None = None
    conditions: list[Annotated[str, Field(max_length=300), AfterValidator(_is_a_condition)]] = Field(
        min_length=1, max_length=100
    )

    gives: ClassVar = "approval"
    figures: ClassVar = ("answer", "decision")

    @model_validator(mode="after")
    def _has_its_baseline(self) -> Self:
        if not self.baseline and any(Condition.parse(text).bound is None for text in self.conditions):
            raise ValueError("compares with a baseline, so baseline must name another evaluate step")
        return self

    def wires(self) -> dict[Location, Wire]:
        wires: dict[Location, Wire] = {("evaluation",): Wire(self.evaluation, ("evaluation",))}
        if self.baseline:
            wires["baseline",] = Wire(self.baseline, ("evaluation",), is_optional=True)
        return wires

    def run(self, context: StepContext) -> None:
        evaluation = context.artifact(self.evaluation).record_as(EvaluationRecord)
        conditions, baseline = list(map(Condition.parse, self.conditions)), None
        if self.baseline and self._has_no_baseline_model(context, self.baseline):
            context.log("there is no model to compare with yet, so the conditions on the baseline do not apply")
            conditions = [condition for condition in conditions if condition.bound is not None]
        elif self.baseline:
            conditions = gates.with_baseline(conditions)
            if context.job_state.artifact(self.baseline):
                baseline = context.artifact(self.baseline).record_as(EvaluationRecord)
        verdicts = [gates.judge(condition, evaluation, baseline) for condition in conditions]
        for verdict in verdicts:
            context.log(verdict.text)
        if unmet := [verdict.text for verdict in verdicts if not verdict.is_met]:
            message = f"{evaluation.model} is rejected: {'; '.join(unmet)}"
            return context.done(message=message, answer="no", decision="reject")
        with context.leased_run.transaction() as tx:
            model = artifacts.named(tx, evaluation.model, keep=True)
            others = self._other_gates(context)
            if needed := _unpassed(context, others):
                message = f"{model.reference} passes, but needs {needed[0]} too"
            else:
                message = f"{model.reference} is approved"
                _approve(context, tx, model)
            figures: dict[str, Any] = (
                {"leaves_unapproved": True} if needed and _is_last(context, others) and not model.approved_at else {}
            )
            return context.done(tx, message=message, artifact=model, answer="yes", decision="approve", **figures)

    def skip(self, context: StepContext, tx: Transaction, reason: str | None) -> None:
        """If earlier gates have left the approval to this one, approve the model or say that it is not approved."""
        state, others = context.job_state, self._other_gates(context)
        passed = next(filter(None, map(state.artifact, others)), None)
        if not (passed and _is_last(context, others)):
            return super().skip(context, tx, reason)
        model = artifacts.named(tx, passed, keep=True)
        if model.approved_at:
            return super().skip(context, tx, reason)
        if state.has_failed or state.stop or _unpassed(context, [*others, self.name]):
            message = f"{reason}; {model.reference} is not approved"
            return context.done(tx, state="skipped", message=message, leaves_unapproved=True)
        _approve(context, tx, model)
        return super().skip(context, tx, f"{reason}; {model.reference} is approved without this gate")

    def _has_no_baseline_model(self, context: StepContext, baseline: str) -> bool:
        """Whether the baseline is missing only because an optional use_model step found no version."""
        step = _model_step(context, baseline)
        return context.states[step].state in SUCCESSFUL and context.job_state.artifact(step) is None

    def _other_gates(self, context: StepContext) -> list[str]:
        """The other gates on the same model."""
        model = _model_step(context, self.evaluation)
        return [
            step.name
            for step in context.job.steps
            if isinstance(step, QualityGate)
            and step.name != self.name
            and _model_step(context, step.evaluation) == model
        ]


def _unpassed(context: StepContext, gate_names: list[str]) -> list[str]:
    """Those of the gates that the model still needs. It needs none on a path that the run has not taken."""
    bypassed = decisions.bypassed(context.job.steps, context.job_state)
    return [name for name in gate_names if name not in bypassed and not context.job_state.artifact(name)]


def _is_last(context: StepContext, other_gates: list[str]) -> bool:
    return not any(context.states[name].state in UNFINISHED for name in other_gates)


def _approve(context: StepContext, tx: Transaction, model: Artifact) -> None:
    if not model.approved_at:
        artifacts.approve(tx, model, actor := audit.job_actor(context.run.pipeline))
        audit.record(tx, actor, context.run.pipeline, "approve model", model=model.reference)


def _model_step(context: StepContext, evaluation: str) -> str:
    return next(step for step in context.job.steps if step.name == evaluation).wires()["model",].step
