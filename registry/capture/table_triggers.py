"""One pipeline's triggers on one table: whether they are as they should be, and the statements that make them so."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from registry.capture.functions import Installed, TriggerFunction
from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)


class Trigger(NamedTuple):
    suffix: str
    events: str
    firing: str
    # As pg_trigger.tgenabled has it: on the origin, on a replica, or always.
    enabled: str
    function: str = "statement"
    timing: str = "AFTER"


class TableTriggers:
    """A subclass says which triggers it wants, and makes the function of each kind that they name."""

    def __init__(self, tx: Transaction, pipeline_id: int, table: str) -> None:
        self._tx, self._id, self._table = tx, pipeline_id, table
        ((self.table_id, self._needs_row_triggers),) = tx.tuples(sql("table"), table=table)
        self._triggers: Sequence[Trigger] = ()
        self.functions: dict[str, TriggerFunction] = {}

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

    def _own(self, found: Mapping[str, Installed]) -> list[Installed]:
        return [found[each.name] for each in self.functions.values() if each.name in found]

    def _name(self, trigger: Trigger) -> str:
        return f"rowmill_{self._id}_{trigger.suffix}"

    def _wanted(self) -> set[tuple[object, ...]]:
        return {(self.table_id, self._name(trigger), trigger.enabled) for trigger in self._triggers}

    def _installed(self, found: Mapping[str, Installed]) -> set[tuple[object, ...]]:
        ids = [each.oid for each in self._own(found)]
        return set(self._tx.tuples(sql("installed_triggers"), functions=ids, table_id=self.table_id))
