"""Listing the groups of a pipeline with their states and conditions, and evaluating a group on request."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.statements import Statements, escape_percent
from registry.errors import NotFound, RowmillError
from registry.operations import keys
from registry.operations.arguments import PAGE, PageSize
from registry.plans import grains
from registry.plans.plan import Grouping
from registry.queue.groups import readiness
from registry.state import audit, pipeline_updates, pipelines
from registry.state.pipelines import Pipeline

sql = Statements(__file__)

GroupState = Literal["up_to_date", "at_cap", "ready", "waiting", "failed"]


class GroupCondition(Struct, frozen=True):
    """One of the conditions that make a group ready."""

    name: Literal["idle", "signal", "max_staleness"]
    met: bool
    # When the condition was met, or will be met if the group sees no further activity.
    at: datetime | None


class Group(Struct, frozen=True):
    key: Any
    state: GroupState
    last_activity_at: datetime | None
    last_evaluated_at: datetime | None
    evaluations_today: int
    cost_ceiling: int | None
    due_at: datetime | None
    conditions: list[GroupCondition]
    # Why its last evaluation failed, if it did.
    error: str | None


class _GroupRow(Struct, frozen=True):
    grain: str
    state: GroupState
    dirty: bool
    last_activity_at: datetime | None
    last_evaluated_at: datetime | None
    evaluations_today: int
    ready_at: datetime | None
    idle_at: datetime | None
    stale_at: datetime | None
    due_at: datetime | None
    now: datetime
    error: str | None


def page(
    db: Database,
    name: str,
    *,
    state: GroupState | None = None,
    prefix: str | None = None,
    after: str | None = None,
    limit: PageSize = PAGE,
) -> list[Group]:
    """List groups with their states, ordered by key as text, or only those whose key starts with `prefix`. `after` is
    the last key of the previous page.
    """
    with db.transaction() as tx:
        return _groups(tx, pipelines.named(tx, name), state=state, prefix=prefix, after=after, limit=limit)


def show(db: Database, name: str, key: str) -> Group:
    """Return one group, and which of its conditions are met."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        if matches := _groups(tx, pipeline, grain=_grain(tx, pipeline, key)):
            return matches[0]
    raise NotFound(f"{name} has no group {key!r}; `rowmill groups list {name}` shows the groups")


def evaluate(db: Database, actor: str, name: str, key: str) -> Group:
    """Queue a group whatever its conditions say. The call is paid for even if nothing has changed."""

    def work(tx: Transaction) -> Group:
        pipeline = pipelines.locked(tx, name)
        plan, ceiling, grain = pipeline.deployed, _grouping(pipeline).cost_ceiling, _grain(tx, pipeline, key)
        pipeline.require_enabled()
        in_group = grains.has_grain(plan, "source", "c.grain")
        members = f"SELECT FROM {plan.rows} s WHERE {in_group} AND {grains.eligible(plan)}"
        if not tx.value(f"SELECT EXISTS ({escape_percent(members)}) FROM (SELECT %(g)s::text AS grain) c", g=grain):
            raise NotFound(f"{name} has no group {key!r}: no row that it reads has that {plan.key[0].source}")
        if ceiling and any(group.evaluations_today >= ceiling for group in _groups(tx, pipeline, grain=grain)):
            raise RowmillError(f"the group {key!r} is at its cap: cost_ceiling allows {ceiling} a day, until 00:00 UTC")
        readiness.evaluate_now(tx, pipeline.id, grain)
        # The group then runs even if the pipeline is paused.
        pipeline_updates.restart_probes(tx, pipeline.id)
        audit.record(tx, actor, name, "evaluate group")
        return _groups(tx, pipeline, grain=grain)[0]

    return db.retry_on_lock(work)


def _grouping(pipeline: Pipeline) -> Grouping:
    if pipeline.deployed.group is None:
        raise RowmillError(f"{pipeline.name} has no groups: its trigger is not of kind: group")
    return pipeline.deployed.group


def _grain(tx: Transaction, pipeline: Pipeline, key: str) -> str:
    _grouping(pipeline)
    return keys.grain_of_key(tx, pipeline, key)


def _groups(
    tx: Transaction,
    pipeline: Pipeline,
    *,
    grain: str | None = None,
    state: GroupState | None = None,
    prefix: str | None = None,
    after: str | None = None,
    limit: int | None = 1,
) -> list[Group]:
    grouping = _grouping(pipeline)

    def describe(row: _GroupRow) -> Group:
        declared = [
            GroupCondition("idle", _has_passed(row.idle_at, row.now), row.idle_at) if grouping.idle_seconds else None,
            GroupCondition("signal", row.ready_at is not None, row.ready_at) if grouping.signal else None,
            GroupCondition("max_staleness", _has_passed(row.stale_at, row.now), row.stale_at)
            if grouping.staleness_seconds
            else None,
        ]
        return Group(
            grains.key_of(pipeline.deployed, row.grain),
            row.state,
            row.last_activity_at,
            row.last_evaluated_at,
            row.evaluations_today,
            grouping.cost_ceiling,
            row.due_at,
            list(filter(None, declared)),
            row.error,
        )

    chosen = {"grain": grain, "state": state, "prefix": prefix, "after": after}
    rows = tx.all(_GroupRow, sql("groups"), id=pipeline.id, limit=limit, **chosen)
    return [describe(row) for row in rows]


def _has_passed(moment: datetime | None, now: datetime) -> bool:
    return moment is not None and moment <= now
