"""Runs a job's steps one at a time and in order, and stores each step's result before the next step begins."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace

import psycopg

from registry.db.database import Transaction
from registry.db.errors import CONFLICTS, is_disconnect, message_for_user, safe_message
from registry.errors import RowmillError, Unreachable
from registry.kinds.job import decisions, partial_inputs
from registry.kinds.job.context import StepContext
from registry.kinds.job.decisions import JobState
from registry.kinds.job.declaration import Job
from registry.kinds.job.step import Step
from registry.kinds.run_host import RunHost
from registry.languages.sql.lexing import TextError
from registry.runs import runs, steps
from registry.runs.leased_run import MAX_RETRIES, LeasedRun, RunOutcome, Snooze
from registry.runs.run_limiter import OverLimit, RunLimiter, Stopped
from registry.runs.runs import RunRecord
from registry.runs.states import UNFINISHED
from registry.runs.steps import StepRecord
from registry.state import access

# The time that a step gets to handle a failure, however much time the run has used.
_GRACE_SECONDS = 60
_UNSERVED_SECONDS = 1


def run_job(leased_run: LeasedRun, job: Job, host: RunHost) -> RunOutcome | Snooze:
    """Run the unfinished steps. Returns a Snooze if a step waits, or if the worker is shutting down."""
    run = leased_run.run
    with leased_run.transaction() as tx:
        steps.create(tx, run.id, [(step.name, step.type, step.needs()) for step in job.steps])
        states = steps.of_run(tx, run.id)
    with suppress(OverLimit):
        leased_run.limiter.spend(run.rows_read, sum(state.figures.get("bytes", 0) for state in states.values()))
    for step in job.steps:
        if states[step.name].state not in UNFINISHED:
            continue
        if not host.may_go_on():
            return Snooze(0)
        has_own_limits = decisions.has_own_limits(step, JobState(states, run.message))
        if step.queue != host.queue and decisions.decide(step, JobState(states, run.message)).action == "run":
            return _hand_over(leased_run, step)
        leased_step = (
            replace(leased_run, limiter=_own_limiter(leased_run, step, states)) if has_own_limits else leased_run
        )
        context = StepContext(leased_step, job, step.name, states, host.pipelines)
        try:
            with host.watching(leased_step) if has_own_limits else nullcontext():
                snooze = _run_step(context, step) if _start_step(context, step) else None
        except OverLimit as error:
            if not _fail_if_started(context, step, error):
                raise
            if not has_own_limits:
                raise OverLimit(f"{step.name}: {error}") from None
            snooze = None
        if snooze:
            return snooze._replace(seconds=min(snooze.seconds, leased_step.limiter.seconds_left))
        with leased_run.db.transaction() as tx:
            states = steps.of_run(tx, run.id)
    return decisions.outcome(JobState(states, run.message))


def _hand_over(leased_run: LeasedRun, step: Step) -> Snooze:
    """Leave the step to a worker of its queue. While there is none, the run keeps coming back to check its limits."""
    if step.queue == "default":
        return Snooze(0, queue=step.queue)
    leased_run.limiter.check()
    is_unserved = leased_run.run.queue == step.queue
    message = f"no worker takes the queue {step.queue}; start `rowmill worker --queues {step.queue}`"
    with leased_run.transaction() as tx:
        steps.note_waiting(tx, leased_run.run.id, step.name, message if is_unserved else "waiting for a free worker")
    return Snooze(_UNSERVED_SECONDS if is_unserved else 0, queue=step.queue)


def defer_failure(tx: Transaction, run: RunRecord, job: Job, outcome: RunOutcome) -> bool:
    """Keep a run that was cut short open, if it has steps that handle a failure. Returns whether it stays open."""
    if outcome.state != "failed":
        return False
    states, message = steps.of_run(tx, run.id), outcome.message or "it failed"
    if not decisions.must_handle_abort(job.steps, JobState(states, run.message)):
        return False
    for step in states.values():
        if step.state == "running":
            steps.record(tx, run.id, step.name, "failed", message)
    runs.note_failure(tx, run, message)
    return True


def _own_limiter(leased_run: LeasedRun, step: Step, states: Mapping[str, StepRecord]) -> RunLimiter:
    """The limits of a step that handles a failure. An email or a webhook gets the whole time for each attempt."""
    used = 0 if step.only_reports else states[step.name].seconds or 0
    return RunLimiter(leased_run.db.settings, seconds_used=used, at_most=_GRACE_SECONDS)


def _fail_if_started(context: StepContext, step: Step, error: OverLimit) -> bool:
    with context.leased_run.transaction() as tx:
        is_started = steps.of_run(tx, context.run.id)[step.name].state == "running"
        if is_started:
            context.done(tx, state="failed", message=str(error), safe_message=error.safe_message)
    return is_started


def _start_step(context: StepContext, step: Step) -> bool:
    """Record the decision about the step, and return whether the step must run."""
    run = context.run
    with context.leased_run.transaction() as tx:
        revocation = access.revoked_author(tx, run.pipeline_id, run.generation)
        action, reason = decisions.decide(step, context.job_state, revocation)
        if action == "abort":
            raise Stopped(str(reason))
        if action == "skip":
            step.skip(context, tx, reason)
            return False
        if action == "fail":
            steps.record(tx, run.id, step.name, "failed", reason)
            return False
        if step.handles_failure:
            # A limit that has already passed must not count as this step's own failure.
            context.limiter.check()
        steps.record(tx, run.id, step.name, "running")
    return True


def _run_step(context: StepContext, step: Step) -> Snooze | None:
    """Run the step, and record an error that is its own as its failure. Other errors end or interrupt the run."""
    leased_run = context.leased_run
    try:
        leased_run.limiter.check()
        # Deploying refuses such a step, but an earlier release did not.
        if fault := partial_inputs.faults(context.job.steps).get(step.name):
            raise RowmillError(fault)
        return step.run(context)
    except (Stopped, *CONFLICTS):
        raise
    except (RowmillError, psycopg.Error, TextError) as error:
        if is_disconnect(error):
            raise
        message = message_for_user(error)
        context.log(message)
        if isinstance(error, Unreachable) and leased_run.run.retries < MAX_RETRIES:
            context.checkpoint()
            return leased_run.retry()
        context.done(state="failed", message=message, safe_message=safe_message(error))
    return None
