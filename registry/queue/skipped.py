"""The table `skipped`, which lists the history that an operator chose not to pay for.

Each skipped grain has a digest of the columns that the plan reads. When a new plan reads other columns or has another
key, the rows that still match their old digests get new digests. A row that has changed keeps a digest that no longer
matches, and so is written.
"""

import psycopg
from msgspec import structs

from registry.db.catalog import Catalog, CatalogTable
from registry.db.columns import Column
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import NO_TIME_LIMIT, Statements, as_json
from registry.db.widening import converts_losslessly
from registry.plans import grains, spelling
from registry.plans.joins import joined_rows
from registry.plans.plan import Plan

sql = Statements(__file__)


def record(tx: Transaction, pipeline_id: int, plan: Plan, *, keeping_changes: bool) -> int:
    """Skip the rows that have no result yet. With `keeping_changes`, rows with an unprocessed change are exempt."""
    statement = sql(
        "record",
        grain=grains.grain_of_row(plan, "source"),
        digest=grains.digest(plan),
        by_group="GROUP BY 2" if plan.group else "",
        source=_rows(plan),
        target=plan.target,
        same_row=grains.same_row(plan),
        changed=_changed(pipeline_id, plan),
    )
    return tx.run(statement, id=pipeline_id, keeping_changes=keeping_changes)


def carry_over(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan) -> None:
    """Recompute the skipped rows' digests for a new plan. If they differ, this reads the whole source."""
    catalog = Catalog(tx)
    source = catalog.table(TableName.parse(plan.source))
    if source is None or not (plan.recipe.is_keyed_by_source and earlier.recipe.is_keyed_by_source):
        return
    columns = _comparable_columns(catalog, source, plan, earlier)
    is_rekeyed = _key_names(plan) != _key_names(earlier) and set(_key_names(earlier)) <= source.attributes.keys()
    is_same = columns is not None and _names(columns) == _names(plan.history_reads) and not is_rekeyed
    is_same = is_same and plan.history_joins == earlier.history_joins
    # The first release set digests to NULL when a plan changed.
    if is_same and bool(plan.group) == bool(earlier.group) and not tx.value(sql("lacks_digests"), id=pipeline_id):
        return

    before = structs.replace(
        plan,
        key=earlier.key if is_rekeyed else plan.key,
        group=earlier.group,
        joins=[] if columns is None else earlier.history_joins,
        reads=columns or [],
        former_types=spelling.former_types(columns or [], earlier),
    )
    statement = sql(
        "carry_over",
        old_source=_rows(before),
        source=_rows(plan),
        changed=_changed(pipeline_id, before),
        old_grain=grains.grain_of_row(before, "source"),
        old_digest=grains.digest(before),
        by_old_group="GROUP BY 1" if before.group else "",
        grain=grains.grain_of_row(plan, "source"),
        digest=grains.digest(plan),
        if_skipped="GROUP BY 2 HAVING every(k.grain IS NOT NULL)" if plan.group else "AND k.grain IS NOT NULL",
    )
    tx.script(NO_TIME_LIMIT)
    with tx.reading_whole_tables():
        tx.run(statement, id=pipeline_id, is_comparable=columns is not None)


def _rows(plan: Plan) -> str:
    """The source, with the looked-up columns that a digest covers."""
    return joined_rows(plan.source, plan.history_joins)


def _changed(pipeline_id: int, plan: Plan) -> str:
    return sql.script("changed", id=str(pipeline_id), grain=grains.grain_of_image(plan, "after"))


def _names(columns: list[Column]) -> list[str]:
    return [column.name for column in columns]


def _key_names(plan: Plan) -> list[str]:
    return [part.source for part in plan.key]


def _comparable_columns(catalog: Catalog, source: CatalogTable, plan: Plan, earlier: Plan) -> list[Column] | None:
    """Return the current form of the columns that the old digests cover, or None if they cannot be checked."""
    present = [catalog.column(attribute) for attribute in source.attributes.values()]
    looked_up = _looked_up_columns(catalog, structs.replace(earlier, source=plan.source))
    pairs = [
        (old, new)
        for old in earlier.history_reads
        if (new := _successor(old, present) if old in earlier.own_reads else looked_up.get(old.name))
    ]
    if len(pairs) < len(earlier.history_reads):
        return None
    # Converting a column can change the text of every row. That is a real change only if the column is a model's input.
    converted = {new.name for old, new in pairs if _is_converted(catalog, old, new, earlier)}
    if converted and plan.recipe.costs_money and not converted & _input_names(plan):
        return None
    return [new for _, new in pairs]


def _looked_up_columns(catalog: Catalog, plan: Plan) -> dict[str, Column]:
    """Return the current form of a plan's looked-up columns by label, or nothing if its joins no longer work."""
    if not plan.history_joins:
        return {}
    try:
        with catalog.tx.savepoint():
            catalog.tx.script(f"SELECT FROM {_rows(plan)} s LIMIT 0")
    except psycopg.ProgrammingError:
        return {}
    return {
        label: structs.replace(catalog.column(table.attributes[name]), name=label)
        for join in plan.history_joins
        if (table := catalog.table(TableName.parse(join.table)))
        for label, name in join.columns.items()
    }


def _successor(old: Column, present: list[Column]) -> Column | None:
    """Return the column of the same name, or else the column that `old` has been renamed to."""
    by_name = [column for column in present if column.name == old.name]
    renamed = [column for column in present if (column.number, column.base) == (old.number, old.base)]
    return next(iter(by_name + renamed), None)


def _is_converted(catalog: Catalog, old: Column, new: Column, earlier: Plan) -> bool:
    if old_labels := earlier.labels.get(old.type):
        labels = catalog.labels(new.type)
        return bool(labels) and not set(old_labels.values()) <= set(labels.values())
    return old.base != new.base and not converts_losslessly(old.type, new.type)


def _input_names(plan: Plan) -> set[str]:
    return {*plan.context, *(bound.column for bound in plan.per_row.inputs if bound.column)}


def forget_deleted(tx: Transaction, pipeline_id: int, plan: Plan, keys: list[str]) -> None:
    """Forget any of these grains that no longer has a row in the source."""
    if keys:
        statement = sql("forget_deleted", source=plan.source, in_source=grains.has_grain(plan, "source", "k.grain"))
        with tx.reading_whole_tables(bool(plan.group and not plan.group.is_indexed)):
            tx.run(statement, id=pipeline_id, grains=as_json(keys))


def forget(tx: Transaction, pipeline_id: int, keys: list[str]) -> None:
    """Forget grains that have been processed, and so are no longer skipped history."""
    if keys:
        tx.run(sql("forget"), id=pipeline_id, grains=as_json(keys))


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Forget all of a pipeline's skipped history."""
    tx.run(sql("purge"), id=pipeline_id)
