"""The triggers that append a source's changes to the log, inside the writer's own transaction.

Statement triggers are cheap in bulk, but they see neither logical replication nor writes that reach a table
through its parent or its partition. Row triggers fill those holes. No trigger's definition names a column, so
none stands in the way of a migration.
"""

from collections.abc import Mapping
from typing import NamedTuple

from registry.capture import formats, functions, images
from registry.capture.functions import Installed, TriggerFunction
from registry.database import Transaction
from registry.planning.plan import Plan, Rollup
from registry.sql import Statements, listed, quoted
from registry.workflows.workflow import Workflow

sql = Statements(__file__)

# While a request for a table's lock waits, the application's writes queue up behind it.
LOCK_TIMEOUT_MS = 30


class _Trigger(NamedTuple):
    suffix: str
    events: str
    firing: str
    # As pg_trigger.tgenabled has it: on the origin, on a replica, or always.
    enabled: str
    function: str = "statement"
    timing: str = "AFTER"


_EVERY_WRITE = "INSERT OR UPDATE OR DELETE"
_TRUNCATE = _Trigger("truncate", "TRUNCATE", "FOR EACH STATEMENT", "A")
_BY_ROW = (_Trigger("row", _EVERY_WRITE, "FOR EACH ROW", "A", "row"), _TRUNCATE)
_MOVING = (
    _Trigger("updating", "UPDATE", "FOR EACH STATEMENT", "O", "moving", "BEFORE"),
    _Trigger("updated", "UPDATE", "FOR EACH STATEMENT", "O", "moving"),
)
_BY_STATEMENT = (
    _Trigger("insert", "INSERT", "REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT", "O"),
    _Trigger("update", "UPDATE", "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT", "O"),
    _Trigger("delete", "DELETE", "REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT", "O"),
    _Trigger("row", _EVERY_WRITE, "FOR EACH ROW", "R", "row"),
    _TRUNCATE,
)


class Capture:
    """On a plan's source, unless a cursor reads it, and its enrichments; or on the tables that start runs."""

    def __init__(self, tx: Transaction, pipeline_id: int, plan: Plan | Workflow) -> None:
        self._tx, self._id = tx, pipeline_id
        tables: dict[int, tuple[str, images.Watched]]
        if isinstance(plan, Workflow):
            tables = {
                via: (each.table, images.watched((), each.mapping.values())) for via, each in enumerate(plan.watches)
            }
        else:
            watched = [images.watched_in_source(plan), *(images.watched_in(plan, join) for join in plan.joins)]
            tables = {
                via: pair
                for via, pair in enumerate(zip(plan.inputs, watched, strict=True))
                if pair[0] in plan.tables_with_triggers
            }
        keeps = isinstance(plan, Plan) and isinstance(plan.recipe, Rollup) and plan.recipe.keeps_history
        self._tables = [
            _TableCapture(tx, pipeline_id, via, *pair, keeps=keeps and not via, starts_runs=isinstance(plan, Workflow))
            for via, pair in tables.items()
        ]

    def is_intact(self) -> bool:
        found = self._installed_functions()
        return not self._unwanted(found) and all(table.is_intact(found) for table in self._tables)

    def install(self) -> None:
        """The tables stay locked until the transaction ends, so commit at once."""
        self._tx.script(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}")
        found = self._installed_functions()
        # Two tables may have swapped places, and with them the functions that their triggers call.
        misplaced = [each for table in self._tables for each in table.misplaced_functions(found)]
        functions.drop(self._tx, self._unwanted(found) + misplaced)
        found = self._installed_functions()
        statements = [
            each.statements(found.get(each.name)) for table in self._tables for each in table.functions.values()
        ]
        # The source comes last, because the application's writes wait from the moment that it is locked.
        statements += [table.trigger_statements(found) for table in reversed(self._tables)]
        self._tx.script(";".join(each for some in statements for each in some))

    def replace_functions(self) -> None:
        """Rewrite the functions that are installed on the right tables, and leave the triggers alone."""
        found = self._installed_functions()
        for table in self._tables:
            for function in table.functions.values():
                old = found.get(function.name)
                if old and old.can_write and old.table_id == table.table_id:
                    self._tx.script(";".join(function.statements(old)))

    def _installed_functions(self) -> dict[str, Installed]:
        return functions.installed(self._tx, self._id, "capture")

    def _unwanted(self, found: Mapping[str, Installed]) -> list[Installed]:
        wanted = {function.name for table in self._tables for function in table.functions.values()}
        return [each for each in found.values() if each.name not in wanted]


class _TableCapture:
    def __init__(
        self,
        tx: Transaction,
        pipeline_id: int,
        via: int,
        table: str,
        columns: images.Watched,
        *,
        keeps: bool,
        starts_runs: bool,
    ) -> None:
        self._tx, self._id, self._via, self._table, self._columns = tx, pipeline_id, via, table, columns
        ((self.table_id, by_row),) = tx.tuples(sql("table"), table=table)
        self._keeps, self._by_row = keeps, by_row
        self._triggers = (*_BY_ROW, *_MOVING * keeps) if by_row else _BY_STATEMENT
        self._settings = formats.needed(tx, table, columns, spelling_matters=starts_runs)
        self.functions = {kind: self._function(kind) for kind in dict.fromkeys(t.function for t in self._triggers)}

    def is_intact(self, found: Mapping[str, Installed]) -> bool:
        has_functions = all(each.is_intact(found.get(each.name)) for each in self.functions.values())
        return has_functions and self._installed(found) == self._wanted()

    def misplaced_functions(self, found: Mapping[str, Installed]) -> list[Installed]:
        """Its functions, if a trigger that should not be there calls one of them."""
        return self._own(found) if self._installed(found) - self._wanted() else []

    def trigger_statements(self, found: Mapping[str, Installed]) -> list[str]:
        if self._installed(found) == self._wanted():
            return []
        table, statements = self._table, []
        for trigger in self._triggers:
            name = self._name(trigger)
            statements.append(
                f"CREATE OR REPLACE TRIGGER {name} {trigger.timing} {trigger.events} ON {table} {trigger.firing}"
                f" EXECUTE FUNCTION {self.functions[trigger.function].reference}"
            )
            if when := {"A": "ALWAYS", "R": "REPLICA"}.get(trigger.enabled):
                statements.append(f"ALTER TABLE {table} ENABLE {when} TRIGGER {name}")
        return statements

    def _function(self, kind: str) -> TriggerFunction:
        name = f"rowmill_capture_{self._id}_{self._via}_{kind}"
        if kind == "moving":
            return TriggerFunction(self._tx, self._id, name, self._table, sql.script("moving", id=str(self._id)))
        rows = ("(SELECT OLD.*) r", "(SELECT NEW.*) r") if kind == "row" else ("old_rows", "new_rows")
        block = self._body(functions.view_of(name), *rows)
        return TriggerFunction(self._tx, self._id, name, self._table, block, settings=self._settings)

    def _own(self, found: Mapping[str, Installed]) -> list[Installed]:
        return [found[each.name] for each in self.functions.values() if each.name in found]

    def _name(self, trigger: _Trigger) -> str:
        return f"rowmill_{self._id}_{trigger.suffix}"

    def _wanted(self) -> set[tuple[object, ...]]:
        return {(self.table_id, self._name(trigger), trigger.enabled) for trigger in self._triggers}

    def _installed(self, found: Mapping[str, Installed]) -> set[tuple[object, ...]]:
        ids = [each.oid for each in self._own(found)]
        return set(self._tx.tuples(sql("installed_triggers"), functions=ids, table_id=self.table_id))

    def _body(self, log: str, old_rows: str, new_rows: str) -> str:
        columns, via = list(map(quoted, self._columns)), str(self._via)
        # What is kept is never rebuilt, so a row that lacks a column must not be logged as if it held NULL there.
        is_there = "pg_catalog.pg_typeof({}) OPERATOR(pg_catalog.<>) 'pg_catalog.xid8'::pg_catalog.regtype"
        pieces = {
            "nulls": listed(f"NULL{'::pg_catalog.xid8' * self._keeps} AS {name}" for name in columns),
            "is_whole": " AND ".join(map(is_there.format, columns * self._keeps)) or "true",
            "image": images.image(self._columns, prefix=""),
            "table_id": str(self.table_id),
        }
        return sql.script(
            "body",
            log=log,
            id=str(self._id),
            via=via,
            via_of_a_delete=sql.script("via_of_a_delete", id=str(self._id)) if self._keeps and self._by_row else via,
            before=sql.script("images", rows=old_rows, **pieces),
            after=sql.script("images", rows=new_rows, **pieces),
        )


def remove(tx: Transaction, pipeline_id: int) -> None:
    """Drop all of the pipeline's triggers. Their tables stay locked until the transaction ends, so commit at once."""
    tx.script(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}")
    functions.drop(tx, functions.installed(tx, pipeline_id).values())
    functions.drop_views(tx, pipeline_id)
