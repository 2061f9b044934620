"""The triggers that append a source's changes to the log, inside the writer's own transaction.

Statement triggers are cheap in bulk, but they see neither logical replication nor writes that reach a table
through its parent or its partition. Row triggers fill those holes. No trigger's definition names a column, so
none stands in the way of a migration.
"""

from collections.abc import Collection
from typing import NamedTuple

from registry.capture import images
from registry.database import Transaction
from registry.planning.plan import Plan, Rollup
from registry.sql import Statements, listed, literal, quoted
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


def _installed_functions(tx: Transaction, pipeline_id: int) -> set[str]:
    return set(tx.column(sql("functions"), prefix=f"capture_{pipeline_id}_"))


class Capture:
    """On a plan's source, unless a cursor reads it, and its enrichments; or on the tables that start runs."""

    def __init__(self, tx: Transaction, pipeline_id: int, plan: Plan | Workflow) -> None:
        self._tx = tx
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
            _TableCapture(tx, pipeline_id, via, *pair, keeps=keeps and not via) for via, pair in tables.items()
        ]
        wanted = {name for table in self._tables for name in table.bodies}
        self._unwanted = _installed_functions(tx, pipeline_id) - wanted

    def is_intact(self) -> bool:
        return not self._unwanted and all(table.is_intact() for table in self._tables)

    def install(self) -> None:
        """The tables stay locked until the transaction ends, so commit at once."""
        # The source comes last, because the application's writes wait from the moment that it is locked.
        statements = [each for table in reversed(self._tables) for each in table.statements()]
        # Two tables may have swapped places, and with them the functions that their triggers call.
        drops = [each for each in statements if each.startswith("DROP")] + _drop(self._unwanted)
        rest = [each for each in statements if each not in drops]
        self._tx.script(";".join([f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}", *drops, *rest]))


class _TableCapture:
    def __init__(
        self, tx: Transaction, pipeline_id: int, via: int, table: str, columns: images.Watched, *, keeps: bool
    ) -> None:
        self._tx, self._id, self._via, self._table, self._columns = tx, pipeline_id, via, table, columns
        ((self._table_id, by_row),) = tx.tuples(sql("table"), table=table)
        self._keeps, self._by_row = keeps, by_row
        self._triggers = (*_BY_ROW, *_MOVING * keeps) if by_row else _BY_STATEMENT
        self._prefix = f"capture_{pipeline_id}_{via}_"
        bodies = {
            "row": self._body("(SELECT OLD.*) r", "(SELECT NEW.*) r"),
            "statement": self._body("old_rows", "new_rows"),
            "moving": sql.script("moving", id=str(pipeline_id)),
        }
        self.bodies = {self._prefix + trigger.function: bodies[trigger.function] for trigger in self._triggers}

    def is_intact(self) -> bool:
        bodies = dict(self._tx.tuples(sql("installed_bodies"), names=list(self.bodies)))
        return bodies == self.bodies and self._installed() == self._wanted()

    def statements(self) -> list[str]:
        table = self._table
        installed = self._installed()
        statements = _drop(self.bodies) if installed - self._wanted() else []
        statements += [
            sql.script("function", function=f"rowmill.{name}", body=literal(body)) for name, body in self.bodies.items()
        ]
        if self._by_row:
            # PostgreSQL checks this right when the application adds a partition.
            statements.append(f"GRANT EXECUTE ON FUNCTION rowmill.{self._prefix}row() TO PUBLIC")
        for trigger in self._triggers if installed != self._wanted() else ():
            name = self._name(trigger)
            statements.append(
                f"CREATE OR REPLACE TRIGGER {name} {trigger.timing} {trigger.events} ON {table} {trigger.firing}"
                f" EXECUTE FUNCTION rowmill.{self._prefix}{trigger.function}()"
            )
            if when := {"A": "ALWAYS", "R": "REPLICA"}.get(trigger.enabled):
                statements.append(f"ALTER TABLE {table} ENABLE {when} TRIGGER {name}")
        return statements

    def _name(self, trigger: _Trigger) -> str:
        return f"rowmill_{self._id}_{trigger.suffix}"

    def _wanted(self) -> set[tuple[object, ...]]:
        return {(self._table_id, self._name(trigger), trigger.enabled) for trigger in self._triggers}

    def _installed(self) -> set[tuple[object, ...]]:
        return set(self._tx.tuples(sql("installed_triggers"), names=list(self.bodies), table_id=self._table_id))

    def _body(self, old_rows: str, new_rows: str) -> str:
        columns, via = list(map(quoted, self._columns)), str(self._via)
        # What is kept is never rebuilt, so a row that lacks a column must not be logged as if it held NULL there.
        is_there = "pg_catalog.pg_typeof({}) OPERATOR(pg_catalog.<>) 'pg_catalog.xid8'::pg_catalog.regtype"
        pieces = {
            "nulls": listed(f"NULL{'::pg_catalog.xid8' * self._keeps} AS {name}" for name in columns),
            "is_whole": " AND ".join(map(is_there.format, columns * self._keeps)) or "true",
            "image": images.image(self._columns, prefix=""),
            "table_id": str(self._table_id),
        }
        return sql.script(
            "body",
            id=str(self._id),
            via=via,
            via_of_a_delete=sql.script("via_of_a_delete", id=str(self._id)) if self._keeps and self._by_row else via,
            before=sql.script("images", rows=old_rows, **pieces),
            after=sql.script("images", rows=new_rows, **pieces),
        )


def _drop(functions: Collection[str]) -> list[str]:
    return [f"DROP FUNCTION IF EXISTS {listed(f'rowmill.{name}()' for name in functions)} CASCADE"] if functions else []


def remove(tx: Transaction, pipeline_id: int) -> None:
    """The source stays locked until the transaction ends, so commit at once."""
    tx.script(";".join([f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}", *_drop(_installed_functions(tx, pipeline_id))]))
