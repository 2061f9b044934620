"""Listing tables, and showing a target's rows beside their source rows."""

from typing import Annotated, Any

import msgspec
from annotated_types import Ge, Le
from msgspec import Struct

from registry.db.database import Database
from registry.db.names import TableName
from registry.db.statements import Statements, as_json, comma_separated, literal, quoted
from registry.errors import BadUsage
from registry.plans import grains
from registry.queue import corrections, stale_rows
from registry.queue.stale_rows import StaleReason
from registry.state import pipelines
from registry.transforms.previews import MAX_VALUE_BYTES
from registry.transforms.registered import transform_of

sql = Statements(__file__)


class TableInfo(Struct, frozen=True):
    """A table or view, and the pipeline that writes it, if any."""

    name: str
    # Maps each column's name to its type.
    columns: dict[str, str]
    written_by: str | None


class TargetRow(Struct, frozen=True):
    """A target row beside the source values that it was computed from."""

    position: str
    # Values are text, and long ones are shortened. For a group, `source` holds its newest member.
    key: dict[str, str | None]
    source: dict[str, str | None]
    target: dict[str, str | None]
    generation: int | None
    is_stale: bool
    stale_reason: StaleReason | None
    # The outputs that a person has set.
    corrected: list[str]


def tables(db: Database) -> list[TableInfo]:
    """List the tables and views that a declaration could name, with their columns."""
    with db.transaction(bulk=True) as tx:
        owners = dict(tx.tuples(sql("writers")))
        catalog_rows = tx.tuples(sql("tables"))
    return [
        TableInfo(
            str(TableName(None if is_visible else schema, name)), columns, owners.get(TableName(schema, name).sql)
        )
        for schema, name, is_visible, columns in catalog_rows
    ]


def rows(
    db: Database, name: str, *, after: str | None = None, limit: Annotated[int, Ge(1), Le(500)] = 50
) -> list[TargetRow]:
    """List a target's rows beside their source values, by descending key. `after` is the last row's `position`."""
    with db.transaction() as tx:
        pipeline = pipelines.named(tx, name)
        plan, recipe = pipeline.deployed, pipeline.deployed.recipe
        keys, order = plan.target_key, transform_of(plan).paging_columns(tx)
        outputs = [output.column for output in recipe.outputs if output.column not in keys]
        reads, origin = [], "SELECT"
        if recipe.is_keyed_by_source:
            reads = [column.name for column in plan.reads]
            same = grains.has_grain(plan, "source", grains.grain_of_row(plan, "target"))
            newest = comma_separated(f"{column} DESC" for column in grains.key_columns(plan.by_row, "source"))
            is_cheap = plan.group is None or plan.group.is_indexed
            origin = f"SELECT * FROM {plan.rows} s WHERE {same} AND {is_cheap} ORDER BY {newest} LIMIT 1"

        def texts(alias: str, columns: list[str]) -> str:
            values = comma_separated(f"left({alias}.{quoted(column)}::text, {MAX_VALUE_BYTES})" for column in columns)
            return f"ARRAY[{values}]::text[]"

        columns = [f"t.{quoted(column)}" for column in order]
        statement = sql(
            "rows",
            position=comma_separated(f"{column}::text" for column in columns),
            values=comma_separated([texts("t", keys), texts("s", reads), texts("t", outputs)]),
            is_stale=pipeline.is_stale if plan.recipe.costs_money else "false",
            grain=grains.grain_of_row(plan, "target") if recipe.is_keyed_by_source else "NULL",
            target=plan.target,
            within=f"({comma_separated(columns)}) < ({comma_separated(map(literal, _position(after, len(order))))})"
            if after
            else "true",
            order=comma_separated(f"{column} DESC" for column in columns),
            origin=origin,
        )
        selected = tx.tuples(statement, limit=limit)
        shown = [row[-1] for row in selected]
        unfinished = stale_rows.among(tx, pipeline.id, plan, shown) if recipe.is_keyed_by_source else {}
        corrected = corrections.of_grains(tx, pipeline.id, shown) if recipe.is_correctable else {}

    def named(names: list[str], values: list[Any]) -> dict[str, Any]:
        return dict(zip(names, values, strict=True))

    return [
        TargetRow(
            as_json(position),
            named(keys, key),
            named(reads, source),
            named(outputs, values),
            generation,
            is_outdated or grain in unfinished,
            unfinished.get(grain, "outdated" if is_outdated else None),
            list(corrected.get(grain, ())),
        )
        for position, key, source, values, generation, is_outdated, grain in selected
    ]


def _position(after: str, length: int) -> list[str]:
    try:
        values = msgspec.json.decode(after, type=list[str])
    except msgspec.DecodeError:
        values = []
    if len(values) != length or any("\0" in value for value in values):
        raise BadUsage("after should be the position of a row")
    return values
