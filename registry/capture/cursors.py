"""Capture without triggers, for views and for tables that may not carry any.

A poll reads the rows past a position in (version, key), compares them with what was last seen of them, and writes
the same log that triggers would. A periodic comparison reads every row, and so finds deletes and backdated rows.
"""

from datetime import datetime

from msgspec import Struct

from registry.capture import positions, repeated_keys
from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.plans import grains, images
from registry.plans.plan import Cursor, Plan
from registry.queue import backfills
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


class _Due(Struct, frozen=True):
    position: list[str] | None
    compared_at: datetime | None
    compares: bool
    is_safe: bool


def sights(plan: Plan | None) -> object:
    """What was seen under one plan serves another only if this is the same for both."""
    return (
        plan
        and plan.cursor
        and (plan.source, plan.cursor.column, plan.by_row.key, _digested(plan), images.watched_in_source(plan))
    )


def _digested(plan: Plan) -> list[str]:
    """The cursor counts too: a row may leave unseen, be read as gone, and come back with the same values."""
    assert plan.cursor
    enriched = {label for join in plan.joins for label in join.columns}
    read = {*plan.watched_columns, *(column.name for column in plan.reads), *plan.context}
    return sorted((read - enriched) | {plan.cursor.column.name})


def reset(tx: Transaction, pipeline_id: int, plan: Plan) -> None:
    tx.run(sql("reset"), id=pipeline_id)
    if plan.cursor:
        tx.run(sql("start"), id=pipeline_id)


def request(tx: Transaction, pipeline_ids: list[int], *, compare: bool = False) -> None:
    """Poll now. It does nothing for a pipeline that has triggers."""
    tx.run(sql("request"), ids=pipeline_ids, compare=compare)


def poll(tx: Transaction, pipeline: Pipeline, cursor: Cursor) -> None:
    """If one is due. The first only takes note of the rows, which the first load then walks."""
    due = tx.first(_Due, sql("due", have_ended=positions.transactions_have_ended()), id=pipeline.id)
    if due is None:
        return
    plan = pipeline.deployed.by_row
    version, key = f"s.{quoted(cursor.column.name)}", grains.key_columns(plan, "source")
    order = {version: cursor.column.type} | dict(zip(key, (part.type for part in plan.key), strict=True))
    has_key = f"num_nulls({comma_separated(key)}) = 0"
    is_placed = f"{has_key} AND {positions.is_settled(version, cursor.column.base)}"
    within = has_key
    if due.position and not due.compares:
        after = (f"{literal(text)}::{type_}" for text, type_ in zip(due.position, order.values(), strict=True))
        within += f" AND ({comma_separated(order)}) > ({comma_separated(after)})"

    position, newest_first = (
        comma_separated(f"{each}::text" for each in order),
        comma_separated(f"{each} DESC" for each in order),
    )
    ((newest, at, xid),) = tx.tuples(
        sql(
            "newest",
            source=plan.source,
            position=position,
            is_placed=is_placed,
            order=newest_first,
            moment=positions.moment(),
        )
    )
    statement = sql(
        "poll",
        source=plan.source,
        row_key=grains.grain_of_row(plan, "source"),
        image=images.image(images.watched_in_source(pipeline.deployed)),
        digest=f"md5(ROW({comma_separated(f's.{quoted(name)}' for name in _digested(pipeline.deployed))})::text)::uuid",
        within=within,
        beside_seen=sql.script("beside_all_seen" if due.compares else "beside_their_seen", id=str(pipeline.id)),
    )
    tx.run(statement, id=pipeline.id, is_logged=due.compared_at is not None)
    if due.compares and due.compared_at:
        _recheck(tx, pipeline, due.compared_at)
    values = {"newest": newest, "at": at, "xid": xid, "every": cursor.compare_seconds}
    tx.run(sql("advance"), id=pipeline.id, is_safe=due.is_safe, compares=due.compares, **values)


def _recheck(tx: Transaction, pipeline: Pipeline, since: datetime) -> None:
    plan = pipeline.deployed
    if plan.calls_a_model:
        tx.run(sql("retry_repeated_keys"), id=pipeline.id, error=repeated_keys.REPEATED_KEY)
        tx.run(
            sql("recheck", target=plan.target, grain=grains.grain_of_row(plan, "target")), id=pipeline.id, since=since
        )
    else:
        backfills.reconcile(tx, pipeline)
