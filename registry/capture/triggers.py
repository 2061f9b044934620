"""The triggers that append a source's changes to the log, inside the writer's own transaction.

Statement triggers are cheap in bulk, but they see neither logical replication nor writes that reach a table
through its parent or its partition. Row triggers fill those holes. No trigger's definition names a column, so
none stands in the way of a migration.
"""

from collections.abc import Mapping, Sequence

from registry.capture import formats, functions
from registry.capture.functions import Installed, TriggerFunction
from registry.capture.table_triggers import TableTriggers, Trigger
from registry.capture.target_triggers import TargetTriggers
from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.plans import images
from registry.plans.plan import Column, Plan, Rollup
from registry.plans.workflow import Workflow

sql = Statements(__file__)

# While a request for a table's lock waits, the application's writes queue up behind it.
LOCK_TIMEOUT_MS = 30


_EVERY_WRITE = "INSERT OR UPDATE OR DELETE"
_TRUNCATE = Trigger("truncate", "TRUNCATE", "FOR EACH STATEMENT", "A")
_BY_ROW = (Trigger("row", _EVERY_WRITE, "FOR EACH ROW", "A", "row"), _TRUNCATE)
_MOVING = (
    Trigger("updating", "UPDATE", "FOR EACH STATEMENT", "O", "moving", "BEFORE"),
    Trigger("updated", "UPDATE", "FOR EACH STATEMENT", "O", "moving"),
)
_BY_STATEMENT = (
    Trigger("insert", "INSERT", "REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT", "O"),
    Trigger("update", "UPDATE", "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT", "O"),
    Trigger("delete", "DELETE", "REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT", "O"),
    Trigger("row", _EVERY_WRITE, "FOR EACH ROW", "R", "row"),
    _TRUNCATE,
)


class Capture:
    """On a plan's source, unless a cursor reads it, its enrichments and its target; or on tables that start runs."""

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
        kept = None
        if isinstance(plan, Plan) and isinstance(plan.recipe, Rollup) and plan.recipe.keeps_history:
            kept = [*plan.own_reads, *plan.row_identity]
        starts_runs = isinstance(plan, Workflow)
        self._tables: list[TableTriggers] = [
            _TableCapture(tx, pipeline_id, via, *pair, kept=None if via else kept, starts_runs=starts_runs)
            for via, pair in tables.items()
        ]
        if isinstance(plan, Plan) and not plan.checks_target:
            self._tables.append(TargetTriggers(tx, pipeline_id, plan))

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


class _TableCapture(TableTriggers):
    """`kept` are the logged columns of the source of a rollup that keeps history, and otherwise None."""

    def __init__(
        self,
        tx: Transaction,
        pipeline_id: int,
        via: int,
        table: str,
        columns: images.Watched,
        *,
        kept: Sequence[Column] | None,
        starts_runs: bool,
    ) -> None:
        super().__init__(tx, pipeline_id, table)
        self._via, self._columns, self._kept = via, columns, kept
        self._triggers = _BY_STATEMENT
        if self._needs_row_triggers:
            self._triggers = _BY_ROW if kept is None else (*_BY_ROW, *_MOVING)
        self._settings = formats.needed(tx, table, columns, spelling_matters=starts_runs)
        self.functions = {kind: self._function(kind) for kind in dict.fromkeys(t.function for t in self._triggers)}

    def trigger_statements(self, found: Mapping[str, Installed]) -> list[str]:
        statements = super().trigger_statements(found)
        if self._kept is None:
            return statements
        # History compares logged rows with the source's, so no write that the old function logged may commit later.
        return [f"LOCK {self._table} IN SHARE ROW EXCLUSIVE MODE", *statements]

    def _function(self, kind: str) -> TriggerFunction:
        name = f"rowmill_capture_{self._id}_{self._via}_{kind}"
        if kind == "moving":
            return TriggerFunction(self._tx, self._id, name, self._table, sql.script("moving", id=str(self._id)))
        block = self._body(kind, functions.view_of(name))
        return TriggerFunction(self._tx, self._id, name, self._table, block, settings=self._settings)

    def _body(self, kind: str, log: str) -> str:
        rows = ("(SELECT OLD.*) r", "(SELECT NEW.*) r") if kind == "row" else ("old_rows", "new_rows")
        guard = ""
        if self._kept is not None and not self._needs_row_triggers:
            guard = sql.script("only_on_a_replica" if kind == "row" else "only_on_the_origin")
        return sql.script(
            "body",
            log=log,
            id=str(self._id),
            via=str(self._via),
            guard=guard,
            if_nothing_was_logged=self._log_renamed_columns(kind, log, self._kept) if self._kept else "",
            **self._inserts(log, *rows),
        )

    def _inserts(self, log: str, old_rows: str, new_rows: str) -> dict[str, str]:
        """The statement that logs each kind of write."""
        columns, via = list(map(quoted, self._columns)), str(self._via)
        nulls, is_whole, via_of_a_delete = comma_separated(f"NULL AS {name}" for name in columns), "true", via
        if self._kept is not None:
            # History must not take a row that lacks a column for one that holds NULL there.
            is_there = "pg_catalog.pg_typeof({}) OPERATOR(pg_catalog.<>) 'pg_catalog.xid8'::pg_catalog.regtype"
            nulls = comma_separated(f"NULL::pg_catalog.xid8 AS {name}" for name in columns)
            is_whole = " AND ".join(map(is_there.format, columns)) or "true"
            if self._needs_row_triggers:
                via_of_a_delete = sql.script("via_of_a_delete", id=str(self._id))
        row = {"nulls": nulls, "is_whole": is_whole, "image": images.image(self._columns, prefix="")}
        pieces = {
            "log": log,
            "id": str(self._id),
            "via": via,
            "via_of_a_delete": via_of_a_delete,
            "before": sql.script("images", rows=old_rows, table_id=str(self.table_id), **row),
            "after": sql.script("images", rows=new_rows, table_id=str(self.table_id), **row),
        }
        return {name: sql.script(name, **pieces) for name in ("log_insert", "log_update", "log_delete")}

    def _log_renamed_columns(self, kind: str, log: str, kept: Sequence[Column]) -> str:
        """The same statements as templates for format(), which fills in the columns under their present names."""
        rows = ("(SELECT ($1).*) r", "(SELECT ($2).*) r") if kind == "row" else ("old_rows", "new_rows")
        # No name can hold a NUL, so that marks the place.
        inserts = self._inserts(log, *(f"(SELECT \0 FROM {each}) r" for each in rows))
        templates = {name: literal(text.replace("%", "%%").replace("\0", "%1$s")) for name, text in inserts.items()}
        numbers = {column.name: column.number for column in kept}
        return sql.script(
            "log_renamed_columns",
            columns=comma_separated(f"({number}, {literal(name)})" for name, number in numbers.items()),
            count=str(len(numbers)),
            table_id=str(self.table_id),
            **templates,
        )


def remove(tx: Transaction, pipeline_id: int) -> None:
    """Drop all of the pipeline's triggers. Their tables stay locked until the transaction ends, so commit at once."""
    tx.script(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}")
    functions.drop(tx, functions.installed(tx, pipeline_id).values())
    functions.drop_views(tx, pipeline_id)
