"""Exporting a table to a file. The rows stream to the caller's machine, so the API has no route for this."""

from pathlib import Path

from msgspec import Struct

from registry.db.catalog import Catalog
from registry.db.database import Database
from registry.db.names import TableName
from registry.db.retries import restarts_after_giving_way
from registry.db.statements import comma_separated, quoted
from registry.errors import NotFound, RowmillError
from registry.files import writing
from registry.files.formats import Format, format_of
from registry.operations.arguments import table_named
from registry.plans.joins import same_key
from registry.plans.target_names import SYSTEM_COLUMNS
from registry.state import pipelines
from registry.tables import outputs


class Exported(Struct, frozen=True):
    file: str
    rows: int


@restarts_after_giving_way
def export(
    db: Database,
    table: str,
    path: Path,
    *,
    format_: Format | None = None,
    overwrite: bool = False,
    with_source: bool = False,
) -> Exported:
    """Write a table to a file in key order, without Rowmill's system columns."""
    format_, name = format_of(str(path), format_), table_named(table)
    with db.transaction(bulk=True) as tx, writing.new_table_file(path, overwrite=overwrite) as file:
        tx.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        tx.allow_pauses()
        catalog = Catalog(tx)
        if (exported := catalog.table(name)) is None:
            raise NotFound(catalog.no_such_table(name))
        tables, joined = {"t": exported}, f"{exported.name.sql} t"
        source_key: set[str] = set()
        if with_source:
            plan = pipelines.named(tx, owner).plan if (owner := outputs.owner_of(tx, exported.name)) else None
            if (
                not plan
                or plan.group
                or not plan.recipe.is_keyed_by_source
                or not (source := catalog.table(TableName.parse(plan.source)))
            ):
                raise RowmillError(
                    f"--with-source is for the target of an enrichment of single rows, which {name} is not"
                )
            tables, joined = (
                {"s": source, "t": exported},
                f"{plan.source} s LEFT JOIN {joined} ON {same_key(plan.key, 's', 't')}",
            )
            # A source row that has no result still has its key.
            source_key = {part.target for part in plan.key if part.target == part.source}
        columns = {
            column: (alias, catalog.type_of(attribute).plain)
            for alias, joined_table in tables.items()
            for column, attribute in joined_table.attributes.items()
            if column not in SYSTEM_COLUMNS and not (alias == "t" and column in source_key)
        }
        key = [column for index in exported.indexes[:1] if index.unique for column in index.columns]
        order = [f"{columns[column][0] if column in columns else 't'}.{quoted(column)}" for column in key]
        selected = comma_separated(f"{alias}.{quoted(column)}" for column, (alias, _) in columns.items())
        query = f"SELECT {selected} FROM {joined}"
        if order:
            query += f" ORDER BY {comma_separated(order)}"
        rows = writing.write(
            tx, f"({query}) q", {column: type_ for column, (_, type_) in columns.items()}, format_, file
        )
    return Exported(str(path), rows)
