"""The functions that Rowmill's triggers call on the application's tables.

A function lives in its table's schema and belongs to its table's owner, so a dump of that schema is complete and the
owner can load it. It runs with the owner's rights, never the fleet's. It writes through a view of the same name in the
schema rowmill, which accepts only its own pipeline's rows. Where that view is missing, as in a database that was
loaded from such a dump, the function does nothing.

A function's name is `rowmill_<purpose>_<pipeline id>_<anything>`, by which deleting the pipeline finds it.
"""

from collections.abc import Collection, Mapping

import psycopg
from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.errors import RowmillError
from registry.ownership import owners, roles

sql = Statements(__file__)


class _Home(Struct, frozen=True):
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


class Installed(Struct, frozen=True):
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
    """What the function's body inserts into."""
    return f"rowmill.{function_name}"


def installed(tx: Transaction, pipeline_id: int | None = None, purpose: str = "[a-z]+") -> dict[str, Installed]:
    """The functions of one pipeline or of all, by name."""
    pattern = f"^rowmill_{purpose}_{'[0-9]+' if pipeline_id is None else pipeline_id}_[a-z0-9_]+$"
    return {each.name: each for each in tx.all(Installed, sql("installed"), pattern=pattern)}


class TriggerFunction:
    """A function for AFTER triggers or statement triggers on one table.

    `block` is PL/pgSQL from BEGIN to END. It runs under the writer's search path, so it must name the schema of every
    function, operator and type. It inserts into `view_of(name)`, which stands for the table `writes`. That table has
    a column `pipeline_id`. `settings` hold while the function runs.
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
        self._home = home = tx.one(_Home, sql("home", **roles.PIECES), table=table)
        # What a trigger names after EXECUTE FUNCTION.
        self.reference = _reference(home.schema, name)

    def _source(self) -> str:
        home, view = self._home, view_of(self.name)
        ((schema_id, view_id),) = self._tx.tuples(sql("log_ids"), view=view)
        return sql.script(
            "source",
            view=view,
            view_id=str(view_id),
            schema_id=str(schema_id),
            written_table="pg_catalog.pg_partition_root(TG_RELID)::pg_catalog.oid" if home.is_root else "TG_RELID",
            table_id=str(home.table_id),
            table_schema=literal(home.table_schema),
            table_name=literal(home.table_name),
            block=self._block,
        )

    def is_intact(self, found: Installed | None) -> bool:
        """Whether the installed function logs what this one would."""
        settings = [f"{name}={value}" for name, value in self._settings.items()]
        return found is not None and found.can_write and (found.source, found.settings) == (self._source(), settings)

    def statements(self, found: Installed | None) -> list[str]:
        """The statements that create or replace it, which lock no table of the application's.

        A missing view is created at once, because the function names the view's OID.
        """
        if not (found and found.has_view):
            self._tx.script(sql.script("view", view=view_of(self.name), table=self._writes, id=str(self._pipeline_id)))
        statements = _change_schema(found, self._home) if found else []
        settings = " ".join(f"SET {name} = {literal(value)}" for name, value in self._settings.items())
        statements.append(
            sql.script("function", function=self.reference, settings=settings, source=literal(self._source()))
        )
        return statements + _change_owner(self.name, self._home, found)


def _change_schema(found: Installed, home: _Home) -> list[str]:
    return [] if found.schema == home.schema else [f"ALTER FUNCTION {found.reference} SET SCHEMA {quoted(home.schema)}"]


def _change_owner(name: str, home: _Home, found: Installed | None) -> list[str]:
    if found and found.owner == home.owner and found.can_write:
        return []
    owner = quoted(home.owner)
    grants = [f"GRANT INSERT ON {view_of(name)} TO {owner}"]
    if not home.may_use_rowmill:
        grants.append(f"GRANT USAGE ON SCHEMA rowmill TO {owner}")
    return grants + owners.statements("FUNCTION", home.schema, f"{name}()", home.owner, is_direct=home.is_direct)


def follow_owners(tx: Transaction, pipeline_id: int) -> None:
    """Hand each of the pipeline's functions to its table's present owner. The triggers are not touched."""
    for found in installed(tx, pipeline_id).values():
        if found.table_id and found.can_write:
            home = tx.one(_Home, sql("home", **roles.PIECES), table=str(found.table_id))
            if statements := _change_schema(found, home) + _change_owner(found.name, home, found):
                tx.script(";".join(statements))


def drop(tx: Transaction, functions: Collection[Installed]) -> None:
    """Drop them with their triggers. Their tables stay locked until the transaction ends, so commit at once."""
    if not functions:
        return
    statement = f"DROP FUNCTION IF EXISTS {comma_separated(each.reference for each in functions)} CASCADE"
    try:
        tx.script(f"{statement}; DROP VIEW IF EXISTS {comma_separated(view_of(each.name) for each in functions)}")
    except psycopg.errors.InsufficientPrivilege:
        owners = " and ".join(sorted({each.owner for each in functions}))
        raise RowmillError(
            f"Rowmill's triggers belong to {owners}, whose rights the fleet's role lacks; grant it that role, or have"
            f" the owner run: {statement}"
        ) from None


def drop_views(tx: Transaction, pipeline_id: int) -> None:
    """Drop the views that remain of a pipeline's functions which somebody else has dropped."""
    if views := tx.column(sql("views"), pattern=f"^rowmill_[a-z]+_{pipeline_id}_"):
        tx.script(f"DROP VIEW {comma_separated(map(view_of, views))}")
