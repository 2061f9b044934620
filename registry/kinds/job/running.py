"""A run of a job: its steps one at a time, in order, each one's end stored before the next begins."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import psycopg

from registry.db.database import Transaction
from registry.db.errors import (
    CONFLICTS,
    is_disconnect,
    server_message,
)
from registry.declarations.workflows import RunLimits
from registry.errors import RowmillError, Unreachable
from registry.kinds.job import partial_inputs
from registry.kinds.job.context import StepContext
from registry.kinds.job.declaration import Job
from registry.kinds.job.step import Step
from registry.languages.sql.lexing import Flaw
from registry.runs import runs, steps
from registry.runs.leased_run import MAX_RETRIES, LeasedRun, RunOutcome, Snooze
from registry.runs.run_limiter import OverLimit, RunLimiter, Stopped
from registry.runs.runs import RunRecord
from registry.runs.states import SUCCESSFUL
from registry.runs.steps import StepRecord
from registry.state import access

# The time that a step which handles a failure gets, whatever the run has used.
_GRACE_SECONDS = 60
_UNFINISHED = ("queued", "running")


Watching = Callable[[LeasedRun], AbstractContextManager[None]]


def run_job(leased_run: LeasedRun, job: Job, may_go_on: Callable[[], bool], watching: Watching) -> RunOutcome | Snooze:
    """Take the steps that are left. A run that has a message already was cut short by `defer_failure`."""
    run = leased_run.run
    with leased_run.transaction() as tx:
        steps.create(tx, run.id, [(step.name, step.type, step.needs()) for step in job.steps])
        states = steps.of_run(tx, run.id)
    with suppress(OverLimit):
        leased_run.limiter.spend(run.rows_read, sum(state.figures.get("bytes", 0) for state in states.values()))
    for step in job.steps:
        if states[step.name].state not in _UNFINISHED:
            continue
        if not may_go_on():
            return Snooze(0)
        has_grace = run.message is not None or (step.only_reports and step.handles_failure)
        own = replace(leased_run, limiter=_grace(leased_run, step, states)) if has_grace else leased_run
        context = StepContext(own, job, step.name, states)
        try:
            with watching(own) if has_grace else nullcontext():
                later = _take_turn(context, job, step)
        except OverLimit as error:
            if not _fail_if_started(context, step, error):
                raise
            if not has_grace:
                raise OverLimit(f"{step.name}: {error}") from None
            later = None
        if later:
            return later._replace(seconds=min(later.seconds, own.limiter.seconds_left))
        with leased_run.db.transaction() as tx:
            states = steps.of_run(tx, run.id)
    return _verdict(states, run.message)


def defer_failure(tx: Transaction, run: RunRecord, job: Job, end: RunOutcome) -> bool:
    """Note why the run was cut short. Returns whether it must be taken again, for steps that handle a failure."""
    if end.state != "failed":
        return False
    states, message = steps.of_run(tx, run.id), end.message or "it failed"
    running = [name for name, state in states.items() if state.state == "running"]
    waiting = [step for step in job.steps if step.name not in states or states[step.name].state == "queued"]
    # Each further failure must end a step, or the run would never end.
    is_stuck = run.message is not None and not running
    if is_stuck or not any(step.handles_failure or step.only_reports for step in waiting):
        return False
    for name in running:
        steps.record(tx, run.id, name, "failed", message)
    runs.note_failure(tx, run, message)
    return True


def _grace(leased_run: LeasedRun, step: Step, states: Mapping[str, StepRecord]) -> RunLimiter:
    """An email or a webhook gets the whole time for each attempt."""
    used = 0 if step.only_reports else states[step.name].seconds or 0
    return RunLimiter(leased_run.db.settings, RunLimits(), seconds_used=used, at_most=_GRACE_SECONDS)


def _fail_if_started(context: StepContext, step: Step, error: OverLimit) -> bool:
    with context.leased_run.transaction() as tx:
        is_started = steps.of_run(tx, context.run.id)[step.name].state == "running"
        if is_started:
            context.done(tx, state="failed", message=str(error))
    return is_started


def _take_turn(context: StepContext, job: Job, step: Step) -> Snooze | None:
    leased_run = context.leased_run
    with leased_run.transaction() as tx:
        if not context.is_resumed and _has_ended_before(step, context):
            steps.record(tx, leased_run.run.id, step.name, "skipped", "the run ended first")
            return None
        lapse = access.revoked_author(tx, leased_run.run.pipeline_id, leased_run.run.generation)
        if lapse and leased_run.run.message is None:
            raise Stopped(lapse)
        # A revoked author's job may still tell of its failure, but must not act, or a schedule would let it for ever.
        if lapse and not (step.only_reports and step.handles_failure):
            steps.record(tx, leased_run.run.id, step.name, "failed" if context.is_resumed else "skipped", lapse)
            return None
        if reason := None if context.is_resumed else _reason_to_skip(step, context):
            steps.record(tx, leased_run.run.id, step.name, "skipped", reason)
            return None
        if step.handles_failure:
            # A limit that has passed already must not count as this step's own failure.
            leased_run.limiter.check()
        steps.record(tx, leased_run.run.id, step.name, "running")
    try:
        leased_run.limiter.check()
        # Deploying refuses such a step, but an earlier release did not.
        if fault := partial_inputs.faults(job.steps).get(step.name):
            raise RowmillError(fault)
        return step.run(context)
    except (Stopped, *CONFLICTS):
        raise
    except (RowmillError, psycopg.Error, Flaw) as error:
        if is_disconnect(error):
            raise
        message = server_message(error) if isinstance(error, psycopg.Error) else str(error)
        context.log(message)
        if isinstance(error, Unreachable) and leased_run.run.retries < MAX_RETRIES:
            context.checkpoint()
            return leased_run.retry()
        context.done(state="failed", message=message)
    return None


def _has_ended_before(step: Step, context: StepContext) -> bool:
    """Whether a `stop` or a failure that cut the run short leaves this step out."""
    if any(state.figures.get("stops") for state in context.states.values()):
        return not (context.has_failed and step.handles_failure)
    return context.run.message is not None and not (step.handles_failure or step.only_reports)


def _reason_to_skip(step: Step, context: StepContext) -> str | None:
    states = context.states
    for name, wanted in step.depends_on.items():
        found = states[name]
        answer = found.figures.get("answer")
        if not {"always": True, "succeeded": found.state in SUCCESSFUL, "failed": found.state == "failed"}.get(
            wanted, answer == wanted
        ):
            return f"{name} answered {answer}" if answer and wanted in ("yes", "no") else f"{name} {_PAST[found.state]}"
    if step.condition != "always" and context.has_failed != (step.condition == "failed"):
        failed = next((name for name, state in states.items() if state.state == "failed"), "the run")
        return f"{failed} failed" if context.has_failed else "nothing has failed"
    if any(step.name in (state.note or {}).get("unchanged_for", ()) for state in states.values()):
        return "it has had these rows"
    lacking = [
        reference
        for reference in step.input_references().values()
        if not (data := context.find(reference)) or (step.only_reports and not data.rows)
    ]
    if lacking and (step.needs_every_input or len(lacking) == len(step.input_references())):
        name, _, port = lacking[0].partition(".")
        return (
            "branch not taken" if port and states[name].figures.get("answer", port) != port else f"{name} gave no rows"
        )
    return None


_PAST = {"succeeded": "succeeded", "with_warnings": "succeeded", "failed": "failed", "skipped": "was skipped"}


def _verdict(states: Mapping[str, StepRecord], failure: str | None) -> RunOutcome:
    if failure is not None:
        return RunOutcome("failed", failure)
    for ending in "failed", "with_warnings":
        for found in (found for found in states.values() if found.state == ending):
            return RunOutcome(found.state, f"{found.name}: {found.message}")
    return RunOutcome(
        "succeeded", next((found.message for found in states.values() if found.figures.get("stops")), None)
    )
