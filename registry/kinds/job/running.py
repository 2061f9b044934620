"""A run of a job: its steps one at a time, in order, each one's end stored before the next begins."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import psycopg

from registry.db.database import Transaction, explain, is_disconnect
from registry.declarations.workflows import RunLimits
from registry.errors import RowmillError, Unreachable
from registry.kinds.job.declaration import Job
from registry.kinds.job.steps import partial_inputs
from registry.kinds.job.steps.context import Turn
from registry.kinds.job.steps.step import Step
from registry.languages.sql.lexing import Flaw
from registry.runs import steps
from registry.runs.leased_run import MAX_RETRIES, End, Later, Tenure
from registry.runs.run_limiter import Allowance, OverLimit, Stopped
from registry.runs.runs import GOOD, MAX_MESSAGE_CHARACTERS, Held
from registry.runs.steps import Progress
from registry.state import access
from registry.tables.workspace import CLASHES

# The time that a step which handles a failure gets, whatever the run has used.
_GRACE_SECONDS = 60
_UNFINISHED = ("queued", "running")
# A run that has failed already gives its last steps a new count of crashes.
_NOTE_FAILURE = "UPDATE rowmill.runs SET message = coalesce(message, %(message)s), crashes = 0 WHERE id = %(id)s"

Watching = Callable[[Tenure], AbstractContextManager[None]]


def carry_on(tenure: Tenure, job: Job, may_go_on: Callable[[], bool], watching: Watching) -> End | Later:
    """Take the steps that are left. A run that has a message already was cut short by `defer_failure`."""
    run = tenure.run
    with tenure.transaction() as tx:
        steps.lay_out(tx, run.id, [(step.name, step.type, step.needs()) for step in job.steps])
        states = steps.of(tx, run.id)
    with suppress(OverLimit):
        tenure.allowance.spend(run.rows_read, sum(state.figures.get("bytes", 0) for state in states.values()))
    for step in job.steps:
        if states[step.name].state not in _UNFINISHED:
            continue
        if not may_go_on():
            return Later(0)
        has_grace = run.message is not None or (step.only_tells and step.handles_failure)
        own = replace(tenure, allowance=_grace(tenure, step, states)) if has_grace else tenure
        turn = Turn(own, job, step.name, states)
        try:
            with watching(own) if has_grace else nullcontext():
                later = _take_turn(turn, job, step)
        except OverLimit as error:
            if not _fail_if_started(turn, step, error):
                raise
            if not has_grace:
                raise OverLimit(f"{step.name}: {error}") from None
            later = None
        if later:
            return later._replace(seconds=min(later.seconds, own.allowance.seconds_left))
        with tenure.db.transaction() as tx:
            states = steps.of(tx, run.id)
    return _verdict(states, run.message)


def defer_failure(tx: Transaction, run: Held, job: Job, end: End) -> bool:
    """Note why the run was cut short. Returns whether it must be taken again, for steps that handle a failure."""
    if end.state != "failed":
        return False
    states, message = steps.of(tx, run.id), end.message or "it failed"
    running = [name for name, state in states.items() if state.state == "running"]
    waiting = [step for step in job.steps if step.name not in states or states[step.name].state == "queued"]
    # Each further failure must end a step, or the run would never end.
    is_stuck = run.message is not None and not running
    if is_stuck or not any(step.handles_failure or step.only_tells for step in waiting):
        return False
    for name in running:
        steps.record(tx, run.id, name, "failed", message)
    tx.run(_NOTE_FAILURE, id=run.id, message=message[:MAX_MESSAGE_CHARACTERS].replace("\0", ""))
    return True


def _grace(tenure: Tenure, step: Step, states: Mapping[str, Progress]) -> Allowance:
    """An email or a webhook gets the whole time for each attempt."""
    used = 0 if step.only_tells else states[step.name].seconds or 0
    return Allowance(tenure.db.settings, RunLimits(), seconds_used=used, at_most=_GRACE_SECONDS)


def _fail_if_started(turn: Turn, step: Step, error: OverLimit) -> bool:
    with turn.tenure.transaction() as tx:
        is_started = steps.of(tx, turn.run.id)[step.name].state == "running"
        if is_started:
            turn.done(tx, state="failed", message=str(error))
    return is_started


def _take_turn(turn: Turn, job: Job, step: Step) -> Later | None:
    tenure = turn.tenure
    with tenure.transaction() as tx:
        if not turn.is_resumed and _has_ended_before(step, turn):
            steps.record(tx, tenure.run.id, step.name, "skipped", "the run ended first")
            return None
        lapse = access.lapsed_author(tx, tenure.run.pipeline_id, tenure.run.generation)
        if lapse and tenure.run.message is None:
            raise Stopped(lapse)
        # A revoked author's job may still tell of its failure, but must not act, or a schedule would let it for ever.
        if lapse and not (step.only_tells and step.handles_failure):
            steps.record(tx, tenure.run.id, step.name, "failed" if turn.is_resumed else "skipped", lapse)
            return None
        if reason := None if turn.is_resumed else _reason_to_skip(step, turn):
            steps.record(tx, tenure.run.id, step.name, "skipped", reason)
            return None
        if step.handles_failure:
            # A limit that has passed already must not count as this step's own failure.
            tenure.allowance.check()
        steps.record(tx, tenure.run.id, step.name, "running")
    try:
        tenure.allowance.check()
        # Deploying refuses such a step, but an earlier release did not.
        if fault := partial_inputs.faults(job.steps).get(step.name):
            raise RowmillError(fault)
        return step.run(turn)
    except (Stopped, *CLASHES):
        raise
    except (RowmillError, psycopg.Error, Flaw) as error:
        if isinstance(error, psycopg.Error) and is_disconnect(error):
            raise
        message = explain(error) if isinstance(error, psycopg.Error) else str(error)
        turn.log(message)
        if isinstance(error, Unreachable) and tenure.run.retries < MAX_RETRIES:
            turn.keep()
            return tenure.retry()
        turn.done(state="failed", message=message)
    return None


def _has_ended_before(step: Step, turn: Turn) -> bool:
    """Whether a `stop` or a failure that cut the run short leaves this step out."""
    if any(state.figures.get("stops") for state in turn.states.values()):
        return not (turn.has_failed and step.handles_failure)
    return turn.run.message is not None and not (step.handles_failure or step.only_tells)


def _reason_to_skip(step: Step, turn: Turn) -> str | None:
    states = turn.states
    for name, wanted in step.depends_on.items():
        found = states[name]
        answer = found.figures.get("answer")
        if not {"always": True, "succeeded": found.state in GOOD, "failed": found.state == "failed"}.get(
            wanted, answer == wanted
        ):
            return f"{name} answered {answer}" if answer and wanted in ("yes", "no") else f"{name} {_PAST[found.state]}"
    if step.condition != "always" and turn.has_failed != (step.condition == "failed"):
        failed = next((name for name, state in states.items() if state.state == "failed"), "the run")
        return f"{failed} failed" if turn.has_failed else "nothing has failed"
    if any(step.name in (state.note or {}).get("unchanged_for", ()) for state in states.values()):
        return "it has had these rows"
    lacking = [
        reference
        for reference in step.takes().values()
        if not (data := turn.find(reference)) or (step.only_tells and not data.rows)
    ]
    if lacking and (step.needs_every_input or len(lacking) == len(step.takes())):
        name, _, port = lacking[0].partition(".")
        return (
            "branch not taken" if port and states[name].figures.get("answer", port) != port else f"{name} gave no rows"
        )
    return None


_PAST = {"succeeded": "succeeded", "with_warnings": "succeeded", "failed": "failed", "skipped": "was skipped"}


def _verdict(states: Mapping[str, Progress], failure: str | None) -> End:
    if failure is not None:
        return End("failed", failure)
    for ending in "failed", "with_warnings":
        for found in (found for found in states.values() if found.state == ending):
            return End(found.state, f"{found.name}: {found.message}")
    return End("succeeded", next((found.message for found in states.values() if found.figures.get("stops")), None))
