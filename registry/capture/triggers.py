"""The triggers that append a source's changes to the log, inside the writer's own transaction.

Statement triggers are cheap for bulk writes, but they see neither logical replication nor writes that reach a table
through its parent or its partition. Row triggers cover those cases. No trigger's definition names a column, so no
trigger blocks a migration.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from registry.capture import formats, functions
from registry.capture.correction_triggers import CorrectionTriggers
from registry.capture.functions import InstalledFunction, TriggerFunction
from registry.capture.table_triggers import TableTriggers, Trigger
from registry.capture.target_triggers import TargetTriggers
from registry.db.columns import Column
from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, literal, quoted
from registry.plans import images
from registry.plans.plan import Plan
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


class _Input(NamedTuple):
    """A table whose writes are logged under the number `via`."""

    via: int
    table: str
    columns: images.Watched
    # SQL that builds a row's image from those columns.
    image: str
    # A table can be looked up several times, and can be the source too, so a lookup's triggers have names of their own.
    trigger_prefix: str = ""
    # As in `Watch`.
    logs_once: bool = False


def logged_flag(pipeline_id: int) -> str:
    """The setting by which a transaction tells the triggers that log once that there is nothing more to log."""
    return f"rowmill.logged_{pipeline_id}"


def _inputs(plan: Plan | Workflow) -> list[_Input]:
    def plain(via: int, table: str, columns: images.Watched) -> _Input:
        return _Input(via, table, columns, images.image(columns, prefix=""))

    if isinstance(plan, Workflow):
        return [
            plain(via, watch.table, images.watched((), watch.mapping.values()))._replace(logs_once=watch.logs_once)
            for via, watch in enumerate(plan.watches)
        ]
    inputs = [] if plan.cursor else [plain(0, plan.source, images.watched_in_source(plan))]
    for via, join in enumerate(plan.joins, 1):
        prefix = f"lookup{via}_" if join.is_lookup else ""
        inputs.append(_Input(via, join.table, images.watched_in(plan, join), images.image_in(plan, join), prefix))
    return inputs


class PipelineTriggers:
    """All the triggers that one pipeline needs.

    A plan has triggers on its source (unless a cursor reads it), on the tables that it joins, and on its target. A
    workflow has triggers on the tables whose changes start its runs.
    """

    def __init__(self, tx: Transaction, pipeline_id: int, plan: Plan | Workflow) -> None:
        self._tx, self._id = tx, pipeline_id
        history_columns = None
        if isinstance(plan, Plan) and plan.recipe.keeps_history:
            history_columns = [*plan.own_reads, *plan.row_identity]
        starts_runs = isinstance(plan, Workflow)
        self._tables: list[TableTriggers] = [
            _TableCapture(
                tx,
                pipeline_id,
                input_,
                history_columns=None if input_.via else history_columns,
                starts_runs=starts_runs,
            )
            for input_ in _inputs(plan)
        ]
        if isinstance(plan, Plan) and not plan.checks_target:
            self._tables.append(TargetTriggers(tx, pipeline_id, plan))
            if plan.recipe.is_correctable:
                self._tables.append(CorrectionTriggers(tx, pipeline_id, plan))
        if isinstance(plan, Plan):
            self._tables += [TargetTriggers(tx, pipeline_id, child, n) for n, child in enumerate(plan.of_child_tables)]

    def is_intact(self) -> bool:
        """Whether exactly the wanted triggers and functions are installed."""
        existing = self._installed_functions()
        return not self._unwanted(existing) and all(table.is_intact(existing) for table in self._tables)

    def install(self) -> None:
        """Install or repair the triggers. The tables stay locked until the transaction ends, so commit at once."""
        self._tx.script(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}")
        existing = self._installed_functions()
        # Two tables may have swapped places, and with them the functions that their triggers call.
        misplaced = [function for table in self._tables for function in table.misplaced_functions(existing)]
        functions.drop(self._tx, self._unwanted(existing) + misplaced)
        existing = self._installed_functions()
        statements = [
            function.statements(existing.get(function.name))
            for table in self._tables
            for function in table.functions.values()
        ]
        # The source comes last, because the application's writes wait from the moment that it is locked.
        statements += [table.trigger_statements(existing) for table in reversed(self._tables)]
        self._tx.script(";".join(chain.from_iterable(statements)))

    def replace_functions(self) -> None:
        """Rewrite the functions that are installed on the right tables, and leave the triggers alone."""
        existing = self._installed_functions()
        for table in self._tables:
            for function in table.functions.values():
                old = existing.get(function.name)
                if old and old.can_write and old.table_id == table.table_id:
                    self._tx.script(";".join(function.statements(old)))

    def _installed_functions(self) -> dict[str, InstalledFunction]:
        return functions.installed(self._tx, self._id, "capture")

    def _unwanted(self, existing: Mapping[str, InstalledFunction]) -> list[InstalledFunction]:
        wanted = {function.name for table in self._tables for function in table.functions.values()}
        return [function for function in existing.values() if function.name not in wanted]


class _TableCapture(TableTriggers):
    """The triggers on one input. `history_columns` is set only for the source of a rollup that keeps history."""

    def __init__(
        self,
        tx: Transaction,
        pipeline_id: int,
        input_: _Input,
        *,
        history_columns: Sequence[Column] | None,
        starts_runs: bool,
    ) -> None:
        super().__init__(tx, pipeline_id, input_.table, input_.trigger_prefix)
        self._via, self._columns, self._image = input_.via, input_.columns, input_.image
        self._history_columns, self._logs_once = history_columns, input_.logs_once
        self._triggers = _BY_STATEMENT
        if self._needs_row_triggers:
            self._triggers = _BY_ROW if history_columns is None else (*_BY_ROW, *_MOVING)
        self._settings = formats.needed(tx, input_.table, input_.columns, spelling_matters=starts_runs)
        self.functions = {kind: self._function(kind) for kind in dict.fromkeys(t.function for t in self._triggers)}

    def trigger_statements(self, existing: Mapping[str, InstalledFunction]) -> list[str]:
        statements = super().trigger_statements(existing)
        if self._history_columns is None:
            return statements
        # History compares logged rows with the source's rows. The lock waits for writes that the old function logged.
        return [f"LOCK {self._table} IN SHARE ROW EXCLUSIVE MODE", *statements]

    def _function(self, kind: str) -> TriggerFunction:
        name = f"rowmill_capture_{self._id}_{self._via}_{kind}"
        if kind == "moving":
            return TriggerFunction(self._tx, self._id, name, self._table, sql.script("moving", id=str(self._id)))
        block = self._body(kind, functions.view_of(name))
        return TriggerFunction(self._tx, self._id, name, self._table, block, settings=self._settings)

    def _body(self, kind: str, log: str) -> str:
        if self._logs_once:
            guard = "" if kind == "row" else sql.script("only_if_rows_changed")
            flag = literal(logged_flag(self._id))
            return sql.script("log_once", log=log, id=str(self._id), via=str(self._via), flag=flag, guard=guard)
        rows = ("(SELECT OLD.*) r", "(SELECT NEW.*) r") if kind == "row" else ("old_rows", "new_rows")
        guard = ""
        if self._history_columns is not None and not self._needs_row_triggers:
            guard = sql.script("only_on_a_replica" if kind == "row" else "only_on_the_origin")
        return sql.script(
            "body",
            log=log,
            id=str(self._id),
            via=str(self._via),
            guard=guard,
            if_nothing_was_logged=self._log_renamed_columns(kind, log, self._history_columns)
            if self._history_columns
            else "",
            **self._inserts(log, *rows),
        )

    def _inserts(self, log: str, old_rows: str, new_rows: str) -> dict[str, str]:
        """Return the statement that logs each kind of write."""
        columns, via = list(map(quoted, self._columns)), str(self._via)
        nulls, is_whole, via_of_a_delete = comma_separated(f"NULL AS {name}" for name in columns), "true", via
        if self._history_columns is not None:
            # History must not mistake a missing column for a NULL, so a missing column is recognized by the type xid8.
            is_there = "pg_catalog.pg_typeof({}) OPERATOR(pg_catalog.<>) 'pg_catalog.xid8'::pg_catalog.regtype"
            nulls = comma_separated(f"NULL::pg_catalog.xid8 AS {name}" for name in columns)
            is_whole = " AND ".join(map(is_there.format, columns)) or "true"
            if self._needs_row_triggers:
                via_of_a_delete = sql.script("via_of_a_delete", id=str(self._id))
        row = {"nulls": nulls, "is_whole": is_whole, "image": self._image}
        pieces = {
            "log": log,
            "id": str(self._id),
            "via": via,
            "via_of_a_delete": via_of_a_delete,
            "before": sql.script("images", rows=old_rows, table_id=str(self.table_id), **row),
            "after": sql.script("images", rows=new_rows, table_id=str(self.table_id), **row),
        }
        return {name: sql.script(name, **pieces) for name in ("log_insert", "log_update", "log_delete")}

    def _log_renamed_columns(self, kind: str, log: str, history_columns: Sequence[Column]) -> str:
        """Return the fallback that logs a write after a column was renamed. format() fills in the current names."""
        rows = ("(SELECT ($1).*) r", "(SELECT ($2).*) r") if kind == "row" else ("old_rows", "new_rows")
        # No name can hold a NUL, so a NUL can mark where the column list goes.
        inserts = self._inserts(log, *(f"(SELECT \0 FROM {relation}) r" for relation in rows))
        templates = {name: literal(text.replace("%", "%%").replace("\0", "%1$s")) for name, text in inserts.items()}
        numbers = {column.name: column.number for column in history_columns}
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
