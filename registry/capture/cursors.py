"""Capture without triggers, for views and for tables that may not carry triggers. It owns `cursors` and `seen`.

A poll reads the rows past a position in the order of (cursor column, key). It compares them with their last known state
in `seen`, and writes the same log that triggers would. A periodic full comparison reads every row, and so finds deletes
and backdated rows.
"""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from registry.capture import changes, positions
from registry.db import open_transactions
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated, literal, quoted
from registry.plans import grains, images
from registry.plans.plan import Cursor, Plan
from registry.state import pipeline_updates
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[pipeline_updates.sql, changes.sql])


class _Due(Struct, frozen=True):
    position: list[str] | None
    compared_at: datetime | None
    compares: bool
    is_safe: bool


def signature(plan: Plan | None) -> object:
    """Return what the rows in `seen` depend on. A new plan can keep those rows only if its signature is equal."""
    return (
        plan
        and plan.cursor
        and (plan.source, plan.cursor.column, plan.by_row.key, _digested_columns(plan), images.watched_in_source(plan))
    )


def _digested_columns(plan: Plan) -> list[str]:
    """Return the columns in which a poll detects changes.

    They include the cursor column, because a row may be deleted between polls, be read as deleted by a worker, and come
    back with the same values.
    """
    assert plan.cursor
    enriched = {label for join in plan.joins for label in join.columns}
    read = {*plan.watched_columns, *(column.name for column in plan.reads), *plan.context}
    return sorted((read - enriched) | {plan.cursor.column.name})


def reset(tx: Transaction, pipeline_id: int, plan: Plan) -> None:
    """Forget the position and the rows seen, and start again if the plan has a cursor."""
    purge(tx, pipeline_id)
    if plan.cursor:
        tx.run(sql("start"), id=pipeline_id)


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete a pipeline's cursor and the rows that it has seen."""
    tx.run(sql("purge"), id=pipeline_id)


def rewind(tx: Transaction, pipeline_id: int) -> None:
    """Forget the position, so that the next poll reads every row. Unchanged rows are not logged again."""
    tx.run(sql("rewind"), id=pipeline_id)


def rename_labels(tx: Transaction, pipeline_id: int, column: str, renames: Mapping[str, str]) -> None:
    """Rename an enum's labels in one column of the rows seen."""
    tx.run(sql("rename_labels", image="image"), id=pipeline_id, name=column, renames=as_json(renames))


def request(tx: Transaction, pipeline_ids: list[int], *, compare: bool = False) -> None:
    """Request a poll now, or with `compare` a full comparison. This does nothing for a pipeline that has triggers."""
    tx.run(sql("request"), ids=pipeline_ids, compare=compare)


def poll(tx: Transaction, pipeline: Pipeline, cursor: Cursor) -> datetime | None:
    """Poll the source if a poll is due. The first poll only fills `seen`, since the first load marks those rows.

    After a full comparison this returns the time of the previous comparison, and the caller must recheck every row of
    the target that was written since. A worker may have read a state that no poll saw, such as a row that was inserted
    and deleted between two polls.
    """
    due = tx.first(_Due, sql("due", have_ended=open_transactions.have_ended()), id=pipeline.id)
    if due is None:
        return None
    plan = pipeline.deployed.by_row
    version, key = f"s.{quoted(cursor.column.name)}", grains.key_columns(plan, "source")
    order = {version: cursor.column.type} | dict(zip(key, (part.type for part in plan.key), strict=True))
    has_key = f"num_nulls({comma_separated(key)}) = 0"
    may_be_position = f"{has_key} AND {positions.is_settled(version, cursor.column.base)}"
    within = has_key
    if due.position and not due.compares:
        after = (f"{literal(text)}::{type_}" for text, type_ in zip(due.position, order.values(), strict=True))
        within += f" AND ({comma_separated(order)}) > ({comma_separated(after)})"

    position, newest_first = (
        comma_separated(f"{column}::text" for column in order),
        comma_separated(f"{column} DESC" for column in order),
    )
    ((newest, at, xid),) = tx.tuples(
        sql(
            "newest",
            source=plan.source,
            position=position,
            may_be_position=may_be_position,
            order=newest_first,
            moment=open_transactions.moment(),
        )
    )
    digested = comma_separated(f"s.{quoted(name)}" for name in _digested_columns(pipeline.deployed))
    statement = sql(
        "poll",
        source=plan.source,
        row_key=grains.grain_of_row(plan, "source"),
        image=images.image(images.watched_in_source(pipeline.deployed)),
        digest=f"md5(ROW({digested})::text)::uuid",
        within=within,
        join_seen=sql.script("join_all_seen" if due.compares else "join_matching_seen", id=str(pipeline.id)),
    )
    tx.run(statement, id=pipeline.id, is_logged=due.compared_at is not None)
    values = {"newest": newest, "at": at, "xid": xid, "every": cursor.compare_seconds}
    statement = sql("advance", through=changes.sql.script("last_change_id"))
    tx.run(statement, id=pipeline.id, is_safe=due.is_safe, compares=due.compares, **values)
    return due.compared_at if due.compares else None
