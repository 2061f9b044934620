"""How far each step of a run has come. For a SQL pipeline, each table, view and stage is a step."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.runs.runs import MAX_MESSAGE_CHARACTERS, RunState

sql = Statements(__file__)


class Dataset(Struct, frozen=True):
    """Rows that a step hands on."""

    table: str
    rows: int
    # None for a user's table, which may change at any time.
    digest: str | None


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
    data: Dataset | None
    note: dict[str, Any] | None


def create(
    tx: Transaction, run_id: int, steps: Sequence[tuple[str, str, Sequence[str]]], *, afresh: bool = False
) -> None:
    """From each step's name, type and needs."""
    if afresh:
        tx.run(sql("clear"), id=run_id)
    tx.run(sql("lay_out"), id=run_id, steps=as_json(steps))


def of_run(tx: Transaction, run_id: int) -> dict[str, StepRecord]:
    return {step.name: step for step in tx.all(StepRecord, sql("steps"), id=run_id)}


def public(step: StepRecord) -> StepState:
    return StepState(*(getattr(step, member) for member in StepState.__struct_fields__))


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
    """Figures and lines of the log are added to those that it has."""

    def storable(text: str) -> str:
        return text[:MAX_MESSAGE_CHARACTERS].replace("\0", "")

    kept = {
        member: value and as_json(value)
        for member, value in {"data": data, "note": note or None, "memory": memory}.items()
    }
    values = {"state": state, "message": message and storable(message), "figures": as_json(figures or {})}
    tx.run(sql("record"), id=run_id, name=name, log=list(map(storable, log)), **values, **kept)
