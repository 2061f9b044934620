"""The table `upkeep`: when a worker should next do the work that concerns a target as a whole."""

from datetime import datetime

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.plans.plan import Plan

sql = Statements(__file__)


def follow_plan(tx: Transaction, pipeline_id: int, plan: Plan, *, is_awaited: bool) -> None:
    """Make upkeep due now if the plan needs any, and otherwise end it."""
    tx.run(sql("request" if plan.recipe.needs_upkeep else "end"), id=pipeline_id, is_awaited=is_awaited)


def due_since(tx: Transaction, pipeline_id: int) -> datetime | None:
    since: datetime | None = tx.value(sql("due_at"), id=pipeline_id)
    return since


def postpone(
    tx: Transaction, pipeline_id: int, seconds: float, is_awaited: bool, obstacle: str | None, *, was_due_at: datetime
) -> None:
    """Schedule the next upkeep, unless it has been requested again since `was_due_at` was read."""
    state = {"is_awaited": is_awaited, "obstacle": obstacle}
    tx.run(sql("postpone"), id=pipeline_id, seconds=seconds, **state, was_due_at=was_due_at)


def request(tx: Transaction, pipeline_id: int) -> None:
    """Make upkeep due once, for a pipeline whose answers must be linked to their rows."""
    tx.run(sql("request"), id=pipeline_id, is_awaited=False)


def finish(tx: Transaction, pipeline_id: int, *, was_due_at: datetime) -> None:
    """End such an upkeep, unless it has been requested again since `was_due_at` was read."""
    tx.run(sql("finish"), id=pipeline_id, was_due_at=was_due_at)
