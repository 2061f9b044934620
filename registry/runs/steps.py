"""The state of each step of a run. In a SQL pipeline, each table, view and stage counts as a step.

This module is the only writer of `rowmill.steps`.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.runs.states import RunState, clean_message

sql = Statements(__file__)

# Of a step that checks rules: the figure with their number, and the entry of its note with the offending rows.
BROKEN_RULES = "broken_rules"


class Dataset(Struct, frozen=True):
    """The rows that a step passes on."""

    table: str
    rows: int
    # Set only where it is known already. `datasets.digest` computes it.
    digest: str | None = None


class StepState(Struct, frozen=True):
    name: str
    type: str
    needs: list[str]
    state: RunState
    message: str | None
    figures: dict[str, Any]
    log: list[str]
    started_at: datetime | None
    seconds: float | None


class StepRecord(StepState, frozen=True):
    """A step's state, with the fields that only the fleet needs."""

    data: Dataset | None
    # What the step has stored in order to resume after a wait or a crash, and what only some roles may read.
    note: dict[str, Any] | None


def create(
    tx: Transaction, run_id: int, steps: Sequence[tuple[str, str, Sequence[str]]], *, afresh: bool = False
) -> None:
    """Add the run's steps as queued, from each step's name, type and needs. `afresh` replaces existing steps."""
    if afresh:
        tx.run(sql("clear"), id=run_id)
    tx.run(sql("create"), id=run_id, steps=as_json(steps))


def of_run(tx: Transaction, run_id: int) -> dict[str, StepRecord]:
    return {step.name: step for step in tx.all(StepRecord, sql("steps"), id=run_id)}


def public(step: StepRecord) -> StepState:
    return StepState(*(getattr(step, field) for field in StepState.__struct_fields__))


def record(
    tx: Transaction,
    run_id: int,
    name: str,
    state: RunState,
    message: str | None = None,
    *,
    figures: Mapping[str, Any] | None = None,
    log: Sequence[str] = (),
    data: Dataset | None = None,
    note: Mapping[str, Any] | None = None,
    memory: Mapping[str, Any] | None = None,
) -> None:
    """Set a step's state. Figures and log lines are added to those that the step already has."""

    tx.run(
        sql("record"),
        id=run_id,
        name=name,
        state=state,
        message=message and clean_message(message),
        figures=as_json(figures or {}),
        log=[clean_message(line) for line in log],
        data=as_json(data) if data else None,
        note=as_json(note) if note else None,
        memory=as_json(memory) if memory else None,
    )


def note_waiting(tx: Transaction, run_id: int, name: str, message: str) -> None:
    """Say why a step does not start or go on."""
    tx.run(sql("note_waiting"), id=run_id, name=name, message=message)


def end_unfinished(tx: Transaction, run_id: int, state: RunState, message: str | None) -> None:
    """Give the running steps the state in which their run ended, and skip the queued steps."""
    tx.run(sql("end_unfinished"), id=run_id, state=state, message=message)


def abandoned_child_runs(tx: Transaction, run_id: int) -> list[int]:
    """The runs that were started by steps which have failed or been cancelled."""
    return tx.column(sql("abandoned_child_runs"), id=run_id)


def blank(tx: Transaction, run_ids: Sequence[int]) -> None:
    """Erase everything in these runs' steps that may quote a row."""
    if run_ids:
        tx.run(sql("blank"), ids=run_ids)
