"""Comparing a pipeline's triggers on one table with those that it should have, and the statements that install them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from registry.capture.functions import InstalledFunction, TriggerFunction
from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)


class Trigger(NamedTuple):
    suffix: str
    events: str
    firing: str
    # As in pg_trigger.tgenabled: it fires on the origin (O), on a replica (R), or always (A).
    enabled: str
    function: str = "statement"
    timing: str = "AFTER"


class TableTriggers:
    """A pipeline's triggers on one table. A subclass sets `_triggers`, and the `functions` that they call."""

    def __init__(self, tx: Transaction, pipeline_id: int, table: str, name_prefix: str = "") -> None:
        self._tx, self._id, self._table, self._name_prefix = tx, pipeline_id, table, name_prefix
        ((self.table_id, self._needs_row_triggers),) = tx.tuples(sql("table"), table=table)
        self._triggers: Sequence[Trigger] = ()
        self.functions: dict[str, TriggerFunction] = {}

    def is_intact(self, existing: Mapping[str, InstalledFunction]) -> bool:
        has_functions = all(function.is_intact(existing.get(function.name)) for function in self.functions.values())
        return has_functions and self._installed(existing) == self._wanted()

    def misplaced_functions(self, existing: Mapping[str, InstalledFunction]) -> list[InstalledFunction]:
        """Return this table's functions if an unwanted trigger calls any of them, and otherwise nothing."""
        return self._own(existing) if self._installed(existing) - self._wanted() else []

    def trigger_statements(self, existing: Mapping[str, InstalledFunction]) -> list[str]:
        if self._installed(existing) == self._wanted():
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

    def _own(self, existing: Mapping[str, InstalledFunction]) -> list[InstalledFunction]:
        return [existing[function.name] for function in self.functions.values() if function.name in existing]

    def _name(self, trigger: Trigger) -> str:
        return f"rowmill_{self._id}_{self._name_prefix}{trigger.suffix}"

    def _wanted(self) -> set[tuple[object, ...]]:
        return {(self.table_id, self._name(trigger), trigger.enabled) for trigger in self._triggers}

    def _installed(self, existing: Mapping[str, InstalledFunction]) -> set[tuple[object, ...]]:
        ids = [function.oid for function in self._own(existing)]
        return set(self._tx.tuples(sql("installed_triggers"), functions=ids, table_id=self.table_id))
