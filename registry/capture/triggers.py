"""The triggers that append a source's changes to the log, inside the writer's own transaction.

Statement triggers are cheap in bulk, but they see neither logical replication nor writes that reach a table
through its parent or its partition. Row triggers fill those holes. No trigger's definition names a column, so
none stands in the way of a migration.
"""

from collections.abc import Collection
from typing import NamedTuple

from registry.capture import images
from registry.database import Transaction
from registry.planning.plan import Plan
from registry.sql import Statements, listed, literal, quoted

sql = Statements(__file__)

# While a request for a table's lock waits, the application's writes queue up behind it.
LOCK_TIMEOUT_MS = 30


class _Trigger(NamedTuple):
    suffix: str
    events: str
    firing: str
    # As pg_trigger.tgenabled has it: on the origin, on a replica, or always.
    enabled: str


_EVERY_WRITE = "INSERT OR UPDATE OR DELETE"
_TRUNCATE = _Trigger("truncate", "TRUNCATE", "FOR EACH STATEMENT", "A")
_BY_ROW = (_Trigger("row", _EVERY_WRITE, "FOR EACH ROW", "A"), _TRUNCATE)
_BY_STATEMENT = (
    _Trigger("insert", "INSERT", "REFERENCING NEW TABLE AS new_rows FOR EACH STATEMENT", "O"),
    _Trigger("update", "UPDATE", "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows FOR EACH STATEMENT", "O"),
    _Trigger("delete", "DELETE", "REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT", "O"),
    _Trigger("row", _EVERY_WRITE, "FOR EACH ROW", "R"),
    _TRUNCATE,
)


def _installed_functions(tx: Transaction, pipeline_id: int) -> set[str]:
    return set(tx.column(sql("functions"), prefix=f"capture_{pipeline_id}_"))


class Capture:
    """On the source, unless it is read by cursor, and on each enrichment that the plan reads."""

    def __init__(self, tx: Transaction, pipeline_id: int, plan: Plan) -> None:
        self._tx = tx
        watched = [images.watched_in_source(plan), *(images.watched_in(plan, join) for join in plan.joins)]
        self._tables = [
            _TableCapture(tx, pipeline_id, via, table, columns)
            for via, (table, columns) in enumerate(zip(plan.inputs, watched, strict=True))
            if table in plan.tables_with_triggers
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
    def __init__(self, tx: Transaction, pipeline_id: int, via: int, table: str, columns: images.Watched) -> None:
        self._tx, self._id, self._via, self._table, self._columns = tx, pipeline_id, via, table, columns
        ((self._table_id, by_row),) = tx.tuples(sql("table"), table=table)
        self._triggers = _BY_ROW if by_row else _BY_STATEMENT
        self.bodies = {
            f"capture_{pipeline_id}_{via}_row": self._body("(SELECT OLD.*) r", "(SELECT NEW.*) r"),
            f"capture_{pipeline_id}_{via}_statement": self._body("old_rows", "new_rows"),
        }

    def is_intact(self) -> bool:
        bodies = dict(self._tx.tuples(sql("installed_bodies"), names=list(self.bodies)))
        return bodies == self.bodies and self._installed() == self._wanted()

    def statements(self) -> list[str]:
        table = self._table
        by_row, by_statement = self.bodies
        installed = self._installed()
        statements = _drop(self.bodies) if installed - self._wanted() else []
        statements += [
            sql.script("function", function=f"rowmill.{name}", body=literal(body)) for name, body in self.bodies.items()
        ]
        if self._triggers is _BY_ROW:
            # PostgreSQL checks this right when the application adds a partition.
            statements.append(f"GRANT EXECUTE ON FUNCTION rowmill.{by_row}() TO PUBLIC")
        for trigger in self._triggers if installed != self._wanted() else ():
            name = self._name(trigger)
            function = by_row if trigger.suffix == "row" else by_statement
            statements.append(
                f"CREATE OR REPLACE TRIGGER {name} AFTER {trigger.events} ON {table} {trigger.firing}"
                f" EXECUTE FUNCTION rowmill.{function}()"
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
        def of(rows: str) -> str:
            nulls = listed(f"NULL AS {quoted(name)}" for name in self._columns)
            image = images.image(self._columns, prefix="")
            return sql.script("images", nulls=nulls, image=image, rows=rows, table_id=str(self._table_id))

        return sql.script("body", id=str(self._id), via=str(self._via), before=of(old_rows), after=of(new_rows))


def _drop(functions: Collection[str]) -> list[str]:
    return [f"DROP FUNCTION IF EXISTS {listed(f'rowmill.{name}()' for name in functions)} CASCADE"] if functions else []


def remove(tx: Transaction, pipeline_id: int) -> None:
    """The source stays locked until the transaction ends, so commit at once."""
    tx.script(";".join([f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}", *_drop(_installed_functions(tx, pipeline_id))]))
