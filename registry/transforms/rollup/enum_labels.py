"""Renaming an enum's labels in a rollup's history, whose images hold each value by its label."""

from collections.abc import Mapping

from registry.capture import changes, cursors
from registry.db.catalog import Catalog
from registry.db.columns import Column
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.plan import Plan, renamed_labels
from registry.plans.recipes import Rollup

sql = Statements(__file__, uses=[changes.sql])

# The primary key of these tables is a digest of the image, so it changes with a label.
_DIGESTED_TABLES = ("counted_rows", "kept_totals")


def current(tx: Transaction, plan: Plan) -> dict[str, str]:
    """The labels of the enums that the plan reads, by their identity in the catalog."""
    types = {column.type for column in _enum_columns(plan)}
    return {identity: label for type_ in types for identity, label in Catalog(tx).labels(type_).items()}


def follow_renames(tx: Transaction, pipeline_id: int, plan: Plan, rollup: Rollup, earlier: Mapping[str, str]) -> bool:
    """Rewrite the images that were stored under the `earlier` labels. Returns whether a label was renamed."""

    def rename(table: str, name: str, renames: Mapping[str, str]) -> None:
        # Two labels may have been swapped, so a renamed row must not take its new digest before the others have moved.
        also = ", digest = gen_random_uuid()" if table in _DIGESTED_TABLES else ""
        statement = sql("rename", table=table, image="image", also=also)
        if renames:
            tx.run(statement, id=pipeline_id, name=name, renames=as_json(renames))

    is_renamed = False
    for column in _enum_columns(plan):
        labels = Catalog(tx).labels(column.type)
        renames = renamed_labels(earlier, labels)
        is_renamed |= bool(renames)
        for table in "kept", "counted_rows":
            rename(table, column.name, renames)
        # `seen` and the log may hold newer images too, so only labels that no longer exist are replaced.
        if obsolete := {old: new for old, new in renames.items() if old not in labels.values()}:
            cursors.rename_labels(tx, pipeline_id, column.name, obsolete)
            name, among = _place_in_log(plan, column)
            changes.rename_labels(tx, pipeline_id, name, obsolete, among)
    for key in rollup.keys:
        if key.base == "enum":
            rename("kept_totals", key.column, renamed_labels(earlier, Catalog(tx).labels(key.natural_type)))
    if is_renamed:
        for table in _DIGESTED_TABLES:
            tx.run(sql("digest_again", table=table), id=pipeline_id)
    return is_renamed


def _enum_columns(plan: Plan) -> list[Column]:
    return list({column.name: column for column in plan.reads + plan.row_identity if column.base == "enum"}.values())


def _place_in_log(plan: Plan, column: Column) -> tuple[str, str]:
    """The name under which the column is logged, and a condition on the changes that hold it."""
    for via, join in enumerate(plan.joins, 1):
        if column.name in join.columns:
            return join.columns[column.name], f"via = {via}"
    return column.name, "via IN (0, -1)"
