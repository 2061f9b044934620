"""The functions that Rowmill's triggers call on the application's tables.

A function lives in its table's schema and belongs to its table's owner, so a dump of that schema is complete and the
owner can load it. The function runs with the owner's rights, never the fleet's. It writes through a view of the same
name in the schema rowmill, which accepts only the rows of the function's own pipeline. If that view is missing, as in a
database that was loaded from such a dump, the function does nothing.

A function is named `rowmill_<purpose>_<pipeline id>_<anything>`, which is how it is found when its pipeline is deleted.
"""

from collections.abc import Collection, Mapping

import psycopg
from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.errors import RowmillError
from registry.ownership import owners, roles

sql = Statements(__file__, uses=[roles.sql])


class _Placement(Struct, frozen=True):
    """A table, and the schema and the owner that its functions should have."""

    table_id: int
    table_schema: str
    table_name: str
    # Whether it is the top of a partitioned table.
    is_root: bool
    schema: str
    owner: str
    # Whether that owner may create functions in that schema, and may use the schema rowmill.
    is_direct: bool
    may_use_rowmill: bool


class InstalledFunction(Struct, frozen=True):
    """A trigger function as the catalog describes it."""

    oid: int
    schema: str
    name: str
    owner: str
    source: str
    settings: list[str]
    has_view: bool
    can_write: bool
    # The table whose triggers call it.
    table_id: int | None

    @property
    def reference(self) -> str:
        return _reference(self.schema, self.name)


def _reference(schema: str, name: str) -> str:
    return f"{quoted(schema)}.{quoted(name)}()"


def view_of(function_name: str) -> str:
    """Return the view that a function's body inserts into."""
    return f"rowmill.{function_name}"


def installed(tx: Transaction, pipeline_id: int | None = None, purpose: str = "[a-z]+") -> dict[str, InstalledFunction]:
    """Return the functions of one pipeline, or of all pipelines, by name."""
    pattern = f"^rowmill_{purpose}_{'[0-9]+' if pipeline_id is None else pipeline_id}_[a-z0-9_]+$"
    return {function.name: function for function in tx.all(InstalledFunction, sql("installed"), pattern=pattern)}


class TriggerFunction:
    """The definition of a function for the AFTER triggers or statement triggers on one table.

    `block` is PL/pgSQL from BEGIN to END. It runs under the writer's search path, so it must name the schema of every
    function, operator and type. It inserts into `view_of(name)`, which is a view of the table `writes`. That table must
    have a column `pipeline_id`. `settings` apply while the function runs.
    """

    def __init__(
        self,
        tx: Transaction,
        pipeline_id: int,
        name: str,
        table: str,
        block: str,
        *,
        writes: str = "rowmill.changes",
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self._pipeline_id, self._writes = name, pipeline_id, writes
        self._tx, self._block = tx, block
        self._settings = dict(settings or {})
        self._placement = placement = tx.one(_Placement, sql("placement"), table=table)
        # What a trigger names after EXECUTE FUNCTION.
        self.reference = _reference(placement.schema, name)

    def _source(self) -> str:
        placement, view = self._placement, view_of(self.name)
        ((schema_id, view_id),) = self._tx.tuples(sql("log_ids"), view=view)
        return sql.script(
            "source",
            view=view,
            view_id=str(view_id),
            schema_id=str(schema_id),
            written_table="pg_catalog.pg_partition_root(TG_RELID)::pg_catalog.oid" if placement.is_root else "TG_RELID",
            table_id=str(placement.table_id),
            table_schema=literal(placement.table_schema),
            table_name=literal(placement.table_name),
            block=self._block,
        )

    def is_intact(self, existing: InstalledFunction | None) -> bool:
        """Whether the installed function matches this definition and has the rights to write the log."""
        settings = [f"{name}={value}" for name, value in self._settings.items()]
        return (
            existing is not None
            and existing.can_write
            and (existing.source, existing.settings) == (self._source(), settings)
        )

    def statements(self, existing: InstalledFunction | None) -> list[str]:
        """Return the statements that create or replace the function. They lock none of the application's tables.

        A missing view is created immediately, because the function's body holds the view's OID.
        """
        if not (existing and existing.has_view):
            self._tx.script(sql.script("view", view=view_of(self.name), table=self._writes, id=str(self._pipeline_id)))
        statements = _change_schema(existing, self._placement) if existing else []
        settings = " ".join(f"SET {name} = {_setting(name, value)}" for name, value in self._settings.items())
        statements.append(
            sql.script("function", function=self.reference, settings=settings, source=literal(self._source()))
        )
        return statements + _change_owner(self.name, self._placement, existing)


def _setting(name: str, value: str) -> str:
    # One literal would name one schema.
    return comma_separated(map(literal, value.split(", "))) if name == "search_path" else literal(value)


def _change_schema(existing: InstalledFunction, placement: _Placement) -> list[str]:
    return (
        []
        if existing.schema == placement.schema
        else [f"ALTER FUNCTION {existing.reference} SET SCHEMA {quoted(placement.schema)}"]
    )


def _change_owner(name: str, placement: _Placement, existing: InstalledFunction | None) -> list[str]:
    if existing and existing.owner == placement.owner and existing.can_write:
        return []
    owner = quoted(placement.owner)
    grants = [f"GRANT INSERT ON {view_of(name)} TO {owner}"]
    if not placement.may_use_rowmill:
        grants.append(f"GRANT USAGE ON SCHEMA rowmill TO {owner}")
    return grants + owners.statements(
        "FUNCTION", placement.schema, f"{name}()", placement.owner, is_direct=placement.is_direct
    )


def follow_owners(tx: Transaction, pipeline_id: int) -> None:
    """Give each of the pipeline's functions to its table's current owner. The triggers are not touched."""
    for existing in installed(tx, pipeline_id).values():
        if existing.table_id and existing.can_write:
            placement = tx.one(_Placement, sql("placement"), table=str(existing.table_id))
            if statements := _change_schema(existing, placement) + _change_owner(existing.name, placement, existing):
                tx.script(";".join(statements))


def drop(tx: Transaction, functions: Collection[InstalledFunction]) -> None:
    """Drop functions with their triggers. The tables stay locked until the transaction ends, so commit at once."""
    if not functions:
        return
    statement = f"DROP FUNCTION IF EXISTS {comma_separated(function.reference for function in functions)} CASCADE"
    try:
        tx.script(
            f"{statement}; DROP VIEW IF EXISTS {comma_separated(view_of(function.name) for function in functions)}"
        )
    except psycopg.errors.InsufficientPrivilege:
        owner_names = " and ".join(sorted({function.owner for function in functions}))
        raise RowmillError(
            f"Rowmill's triggers belong to {owner_names}, whose rights the fleet's role lacks; grant it that role, or"
            f" have the owner run: {statement}"
        ) from None


def drop_views(tx: Transaction, pipeline_id: int) -> None:
    """Drop the views that are left behind when somebody else has dropped a pipeline's functions."""
    if views := tx.column(sql("views"), pattern=f"^rowmill_[a-z]+_{pipeline_id}_"):
        tx.script(f"DROP VIEW {comma_separated(map(view_of, views))}")
