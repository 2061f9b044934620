"""Choosing the column types of a target that Rowmill created.

Such a column never has one of the application's own types, because the application could then not drop that type. A
column is altered when its values need a wider type. PostgreSQL refuses that if a view or another object uses the
column.
"""

from registry.db.catalog import Catalog, CatalogTable, CatalogType
from registry.db.statements import NO_TIME_LIMIT, comma_separated, quoted
from registry.db.widening import converts_losslessly, holds


class Retyping:
    """Decides the type of each column, and remembers which existing columns must be altered."""

    def __init__(self, catalog: Catalog, target: CatalogTable | None) -> None:
        self._catalog, self._target = catalog, target
        self.is_created = target is None or target.facts.is_created
        self._altered: dict[str, str] = {}
        self._blocked: dict[str, str] = {}

    def column_type(
        self, column: str, values: CatalogType, *, values_have_changed: bool, is_key: bool = False
    ) -> CatalogType:
        """The type that the column will have, given the type of its values.

        A type that somebody chose for the column is kept until the type of its values changes. A key column is always
        widened to fit.
        """
        stored = self._catalog.stored(values)
        existing = self._target.attributes.get(column) if self._target else None
        if not (self._target and existing):
            return stored
        held = self._catalog.type_of(existing)
        if not self.is_created or holds(held.plain, values.plain) or holds(held.plain, stored.sql):
            return held
        is_wanted = values_have_changed or (is_key and holds(stored.sql, held.plain))
        if not (is_wanted and converts_losslessly(held.plain, stored.sql)):
            return held
        if existing.used_by:
            self._blocked[column] = stored.sql
            return held
        self._altered[column] = stored.sql
        return stored

    def statements(self) -> list[str]:
        """The statements that alter the columns."""
        if not (self._target and self._altered):
            return []
        table = self._target.name.sql
        clauses = comma_separated(_alter(column, type_) for column, type_ in self._altered.items())
        # PostgreSQL alters no column that a policy uses. Readers see no rows until the policy is made again.
        drop_policy = f"DROP POLICY IF EXISTS rowmill_source ON {table}"
        return [NO_TIME_LIMIT, drop_policy, f"ALTER TABLE {table} {clauses}"]

    def advice(self, written: list[str]) -> list[str]:
        """Advice on the columns that could not be altered. `written` names the columns that the plan writes."""
        if not (self._target and self.is_created):
            return []
        notes = []
        for column in (self._target.attributes[name] for name in written if name in self._target.attributes):
            held = self._catalog.type_of(column)
            wanted = self._blocked.get(column.name, held.stored)
            if column.used_by and wanted != held.sql:
                notes.append(
                    f"{column.name} stays {held.sql} because {column.used_by} uses it; drop that, run"
                    f" ALTER TABLE {self._target.name.sql} {_alter(column.name, wanted)}, and make it again"
                )
        return notes


def _alter(column: str, type_: str) -> str:
    return f"ALTER {quoted(column)} TYPE {type_} USING {quoted(column)}::{type_}"
