"""Decides which of a job's steps run, which are skipped and which handle a failure, and how the run ends.

These functions read only their arguments. `running` gathers the facts and records the decisions.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from registry.kinds.job.outline import StepOutline
from registry.runs.leased_run import RunOutcome
from registry.runs.states import SUCCESSFUL
from registry.runs.steps import Dataset, StepRecord

_PAST_TENSE = {
    "gated": "was gated",
    "succeeded": "succeeded",
    "with_warnings": "succeeded",
    "failed": "failed",
    "skipped": "was skipped",
}


@dataclass(frozen=True)
class JobState:
    """How far one run of a job has come."""

    steps: Mapping[str, StepRecord]
    # Why the run was cut short, by a limit, a crash or a revoked author. A step that merely fails does not set this.
    abort_reason: str | None = None

    @property
    def is_aborted(self) -> bool:
        return self.abort_reason is not None

    @property
    def has_failed(self) -> bool:
        return self.is_aborted or self.first_with_state("failed") is not None

    @property
    def stop(self) -> StepRecord | None:
        """The first `stop` step that has run."""
        return next((step for step in self.steps.values() if step.figures.get("stops")), None)

    @property
    def rejection(self) -> StepRecord | None:
        """The first quality gate that has rejected a model, or the first step whose own job was gated."""
        gate = next((step for step in self.steps.values() if self.has_rejected(step.name)), None)
        return gate or self.first_with_state("gated")

    def has_rejected(self, name: str) -> bool:
        return self.steps[name].figures.get("decision") == "reject"

    def first_with_state(self, state: str) -> StepRecord | None:
        return next((step for step in self.steps.values() if step.state == state), None)

    def rows(self, reference: str) -> Dataset | None:
        """The rows that `step` or `branch.yes` refers to, or None if that step gave none."""
        name, _, path = reference.partition(".")
        step = self.steps[name]
        return step.data if step.state in SUCCESSFUL and path in ("", step.figures.get("answer")) else None

    def artifact(self, name: str) -> str | None:
        """The version that a step gave, as `name@version`, or None if the step gave none."""
        step = self.steps[name]
        return step.figures.get("artifact") if step.state in SUCCESSFUL else None


class Decision(NamedTuple):
    # "fail" ends only the step. "abort" cuts the whole run short.
    action: Literal["run", "skip", "fail", "abort"]
    reason: str | None = None


def decide(step: StepOutline, state: JobState, revocation: str | None = None) -> Decision:
    """Decide what to do with the first unfinished step.

    `revocation` is set if the author of the job has lost the right to run it, and says so.
    """
    # A step that has waited or was interrupted met its conditions when it started.
    is_resumed = state.steps[step.name].state == "running"
    if not is_resumed and _has_run_ended_for(step, state):
        return Decision("skip", "the run ended first")
    if revocation and not state.is_aborted:
        return Decision("abort", revocation)
    # Such a job may still report its failure. If it could act, a schedule would let it act forever.
    if revocation and not _reports_failure(step):
        return Decision("fail" if is_resumed else "skip", revocation)
    if not is_resumed and (reason := _reason_to_skip(step, state)):
        return Decision("skip", reason)
    return Decision("run")


def has_own_limits(step: StepOutline, state: JobState) -> bool:
    """Whether the step gets limits of its own, because the run may have used up its limits before failing."""
    return state.is_aborted or _reports_failure(step)


def must_handle_abort(steps: Sequence[StepOutline], state: JobState) -> bool:
    """Whether a run that has just been cut short must be resumed, for steps that handle or report the failure."""
    # After the first abort, each further abort must end a step, or the run would never end.
    if state.is_aborted and state.first_with_state("running") is None:
        return False
    queued = [step for step in steps if step.name not in state.steps or state.steps[step.name].state == "queued"]
    return any(_survives_abort(step) for step in queued)


def outcome(state: JobState) -> RunOutcome:
    """The result of a run whose steps have all finished."""
    if state.is_aborted:
        return RunOutcome("failed", state.abort_reason)
    if state.rejection and not state.has_failed:
        return RunOutcome("gated", f"{state.rejection.name}: {state.rejection.message}")
    if worst := state.first_with_state("failed") or state.first_with_state("with_warnings"):
        return RunOutcome(worst.state, f"{worst.name}: {worst.message}")
    if gate := next((step for step in state.steps.values() if step.figures.get("leaves_unapproved")), None):
        return RunOutcome("with_warnings", f"{gate.name}: {gate.message}")
    return RunOutcome("succeeded", state.stop.message if state.stop else None)


def bypassed(steps: Sequence[StepOutline], state: JobState) -> set[str]:
    """The steps on a path that the run has not taken, except those that a failure or a rejection holds back."""
    off_path: set[str] = set()
    after_trouble: set[str] = set()
    for step in steps:
        record, needs = state.steps[step.name], step.needs()
        if record.state in ("failed", "gated") or state.has_rejected(step.name):
            after_trouble.add(step.name)
        elif record.state in SUCCESSFUL:
            continue
        elif after_trouble.intersection(needs):
            after_trouble.add(step.name)
        elif _is_for_other_path(step, state) or off_path.intersection(_cannot_run_without(step, off_path)):
            off_path.add(step.name)
    return off_path


def _is_for_other_path(step: StepOutline, state: JobState) -> bool:
    """Whether the step needs another answer than an earlier step gave, or a failure that has not happened."""
    answers: list[tuple[str, str]] = [
        (name, wanted) for name, wanted in step.depends_on.items() if wanted in ("yes", "no")
    ]
    if step.needs_every_input:
        answers += [
            (name, path) for name, _, path in (each.partition(".") for each in step.input_references().values())
        ]
    return any(path and state.steps[name].figures.get("answer", path) != path for name, path in answers) or any(
        wanted == "failed" and state.steps[name].state in SUCCESSFUL for name, wanted in step.depends_on.items()
    )


def _cannot_run_without(step: StepOutline, missing: set[str]) -> set[str]:
    """The earlier steps whose absence skips this step. A step that needs only one input must lack them all."""
    names = {name for name, wanted in step.depends_on.items() if wanted != "always"}
    names |= {wire.step for wire in step.wires().values() if not wire.is_optional}
    return names | step.input_steps() if step.needs_every_input or step.input_steps() <= missing else names


def _reports_failure(step: StepOutline) -> bool:
    return step.only_reports and step.handles_failure


def _survives_abort(step: StepOutline) -> bool:
    return step.only_reports or step.handles_failure


def _has_run_ended_for(step: StepOutline, state: JobState) -> bool:
    """Whether a `stop` step or an abort has ended the run before this step."""
    if state.stop:
        return not (state.has_failed and step.handles_failure)
    return state.is_aborted and not _survives_abort(step)


def _reason_to_skip(step: StepOutline, state: JobState) -> str | None:
    return (
        _withholding(step, state)
        or _unmet_dependency(step, state)
        or _unmet_condition(step, state)
        or _repeated_rows(step, state)
        or _missing_artifact(step, state)
        or _missing_input(step, state)
    )


def _withholding(step: StepOutline, state: JobState) -> str | None:
    """Check whether the step needs the approval of a quality gate that has rejected its model."""
    needed = [name for name, wanted in step.depends_on.items() if wanted == "succeeded"]
    needed += [wire.step for wire in step.wires().values()]
    return next((f"withheld by {name}" for name in needed if state.has_rejected(name)), None)


def _unmet_dependency(step: StepOutline, state: JobState) -> str | None:
    """Check the step's `depends_on`."""
    for name, wanted in step.depends_on.items():
        earlier = state.steps[name]
        answer = earlier.figures.get("answer")
        if wanted in ("yes", "no"):
            if answer and answer != wanted:
                return f"{name} answered {answer}"
            is_met = answer == wanted
        elif wanted == "succeeded":
            is_met = earlier.state in SUCCESSFUL
        else:
            is_met = wanted == "always" or earlier.state == "failed"
        if not is_met:
            return f"{name} {_PAST_TENSE[earlier.state]}"
    return None


def _unmet_condition(step: StepOutline, state: JobState) -> str | None:
    """Check the step's `when`."""
    if step.condition == "failed" and not state.has_failed:
        return "nothing has failed"
    if step.condition == "succeeded" and state.has_failed:
        failed = state.first_with_state("failed")
        return f"{failed.name if failed else 'the run'} failed"
    return None


def _repeated_rows(step: StepOutline, state: JobState) -> str | None:
    """Check whether a source gives old rows again that this step has already appended. See `replays`."""
    is_listed = any(step.name in (source.note or {}).get("unchanged_for", ()) for source in state.steps.values())
    return "it has had these rows" if is_listed else None


def _missing_artifact(step: StepOutline, state: JobState) -> str | None:
    for wire in step.wires().values():
        if not wire.is_optional and state.artifact(wire.step) is None:
            return f"{wire.step} gave no {' or '.join(wire.accepts)}"
    return None


def _missing_input(step: StepOutline, state: JobState) -> str | None:
    def is_missing(reference: str) -> bool:
        data = state.rows(reference)
        return data is None or (step.only_reports and not data.rows)

    references = list(step.input_references().values())
    missing = [reference for reference in references if is_missing(reference)]
    if not missing or (not step.needs_every_input and len(missing) < len(references)):
        return None
    name, _, path = missing[0].partition(".")
    is_other_path = path and state.steps[name].figures.get("answer", path) != path
    return "branch not taken" if is_other_path else f"{name} gave no rows"
