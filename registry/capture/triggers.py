"""The triggers that append a source's changes to the log, inside the writer's own transaction.

Statement triggers are cheap in bulk, but they see neither logical replication nor writes that reach a table
through its parent or its partition. Row triggers fill those holes. No trigger's definition names a column, so
none stands in the way of a migration.
"""

from typing import NamedTuple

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


def _functions(pipeline_id: int) -> list[str]:
    return [f"capture_{pipeline_id}_row", f"capture_{pipeline_id}_statement"]


class Capture:
    def __init__(self, tx: Transaction, pipeline_id: int, plan: Plan) -> None:
        self._tx = tx
        self._id = pipeline_id
        self._plan = plan
        ((self._table_id, by_row),) = tx.tuples(sql("table"), table=plan.source)
        self._triggers = _BY_ROW if by_row else _BY_STATEMENT
        bodies = self._body("(SELECT OLD.*) r", "(SELECT NEW.*) r"), self._body("old_rows", "new_rows")
        self._bodies = dict(zip(_functions(pipeline_id), bodies, strict=True))

    def is_intact(self) -> bool:
        bodies = dict(self._tx.tuples(sql("installed_bodies"), names=list(self._bodies)))
        return bodies == self._bodies and self._installed() == self._wanted()

    def install(self) -> None:
        """The source stays locked until the transaction ends, so commit at once."""
        table = self._plan.source
        by_row, by_statement = self._bodies
        installed = self._installed()
        statements = [f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}"]
        if installed - self._wanted():
            statements.append(_drop(self._id))
        statements += [
            sql.script("function", function=f"rowmill.{name}", body=literal(body))
            for name, body in self._bodies.items()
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
        self._tx.script(";".join(statements))

    def _name(self, trigger: _Trigger) -> str:
        return f"rowmill_{self._id}_{trigger.suffix}"

    def _wanted(self) -> set[tuple[object, ...]]:
        return {(self._table_id, self._name(trigger), trigger.enabled) for trigger in self._triggers}

    def _installed(self) -> set[tuple[object, ...]]:
        return set(self._tx.tuples(sql("installed_triggers"), names=list(self._bodies), table_id=self._table_id))

    def _body(self, old_rows: str, new_rows: str) -> str:
        watched = self._plan.watched_columns

        def images(rows: str) -> str:
            return sql.script(
                "images",
                nulls=listed(f"NULL AS {quoted(name)}" for name in watched),
                pairs=listed(f"{literal(name)}, {quoted(name)}" for name in watched),
                rows=rows,
                table_id=str(self._table_id),
            )

        return sql.script("body", id=str(self._id), before=images(old_rows), after=images(new_rows))


def _drop(pipeline_id: int) -> str:
    return f"DROP FUNCTION IF EXISTS {listed(f'rowmill.{name}()' for name in _functions(pipeline_id))} CASCADE"


def remove(tx: Transaction, pipeline_id: int) -> None:
    """The source stays locked until the transaction ends, so commit at once."""
    tx.script(f"SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS}; {_drop(pipeline_id)}")
