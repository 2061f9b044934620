"""A run of a job: its steps one at a time, in order, each one's end stored before the next begins."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import psycopg

from registry import access
from registry.database import explain, is_disconnect
from registry.declarations.jobs import Job
from registry.declarations.workflows import RunLimits
from registry.errors import RowmillError, Unreachable
from registry.steps.step import Step
from registry.steps.turn import Turn
from registry.workflows import progress
from registry.workflows.allowance import Allowance, OverLimit, Stopped
from registry.workflows.lexing import Flaw
from registry.workflows.progress import Progress
from registry.workflows.runs import GOOD
from registry.workflows.tenure import MAX_RETRIES, End, Later, Tenure
from registry.workflows.workspace import CLASHES

# For each step that tells of a run which has passed a limit.
_GRACE_SECONDS = 60


def carry_on(tenure: Tenure, job: Job, may_go_on: Callable[[], bool]) -> End | Later:
    run = tenure.run
    with tenure.transaction() as tx:
        progress.lay_out(tx, run.id, [(step.name, step.type, step.needs()) for step in job.steps])
        states = progress.of(tx, run.id)
    with suppress(OverLimit):
        tenure.allowance.spend(run.rows_read, sum(state.figures.get("bytes", 0) for state in states.values()))
    for step in job.steps:
        is_over_limit = any(state.figures.get("over_limit") for state in states.values())
        if states[step.name].state in ("queued", "running") and (step.only_tells or not is_over_limit):
            if not may_go_on():
                return Later(0)
            grace = Allowance(tenure.db.settings, RunLimits(), at_most=_GRACE_SECONDS)
            turn = Turn(replace(tenure, allowance=grace) if is_over_limit else tenure, job, step.name, states)
            try:
                if later := _take_turn(turn, step):
                    return later
            except OverLimit as error:
                turn.done(state="failed", message=str(error), over_limit=True)
            with tenure.db.transaction() as tx:
                states = progress.of(tx, run.id)
        if states[step.name].figures.get("stops"):
            break
    return _verdict(states)


def _take_turn(turn: Turn, step: Step) -> Later | None:
    tenure = turn.tenure
    with tenure.transaction() as tx:
        if reason := access.lapsed_author(tx, tenure.run.pipeline_id, tenure.run.generation):
            raise Stopped(reason)
        if reason := None if turn.is_resumed else _reason_to_skip(step, turn):
            progress.record(tx, tenure.run.id, step.name, "skipped", reason)
            return None
        progress.record(tx, tenure.run.id, step.name, "running")
    try:
        tenure.allowance.check()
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


def _reason_to_skip(step: Step, turn: Turn) -> str | None:
    states = turn.states
    for name, wanted in step.depends_on.items():
        found = states[name]
        answer = found.figures.get("answer")
        if not {"always": True, "succeeded": found.state in GOOD, "failed": found.state == "failed"}.get(
            wanted, answer == wanted
        ):
            return f"{name} answered {answer}" if answer and wanted in ("yes", "no") else f"{name} {_PAST[found.state]}"
    failed = [name for name, state in states.items() if state.state == "failed"]
    when = step.when or ("always" if step.depends_on else step.runs_when)
    if when != "always" and bool(failed) != (when == "failed"):
        return f"{failed[0]} failed" if failed else "nothing has failed"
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


def _verdict(states: Mapping[str, Progress]) -> End:
    for ending in "failed", "with_warnings":
        for found in (found for found in states.values() if found.state == ending):
            return End(found.state, f"{found.name}: {found.message}")
    return End("succeeded", next((found.message for found in states.values() if found.figures.get("stops")), None))
