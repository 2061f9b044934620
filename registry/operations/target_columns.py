"""The columns of a target as a reviewer sees them, and how each can be compared and sorted."""

from typing import Literal

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import quoted
from registry.errors import BadUsage, suggest
from registry.operations.scoring import declared_labels
from registry.plans.plan import Plan

ColumnKind = Literal["number", "time", "boolean", "text", "list", "other"]

WRITTEN_AT = "_written_at"
# Free text is sorted by this many characters, because a row's position holds the value that it is sorted by.
_SORTED_CHARACTERS = 200
# By PostgreSQL's category of types.
_KINDS: dict[str, ColumnKind] = {"N": "number", "D": "time", "B": "boolean", "S": "text", "A": "list"}
_CATALOG = """
SELECT attname::text, typcategory::text, atttypid = 'money'::regtype
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = %(target)s::regclass AND attnum > 0 AND NOT attisdropped
"""


class TargetColumn(Struct, frozen=True):
    """A key column or an output."""

    name: str
    kind: ColumnKind
    is_key: bool = False
    # The values that it, or each item of its list, may have. None if any value will do.
    labels: list[str] | None = None
    is_correctable: bool = False
    is_nullable: bool = False

    @property
    def sql(self) -> str:
        return f"t.{quoted(self.name)}"

    @property
    def compared(self) -> str:
        """SQL for the value that a filter compares. Some types, such as json, have no comparison of their own."""
        return f"{self.sql}::text" if self.kind in ("list", "other") else self.sql

    @property
    def sorted_by(self) -> str:
        is_short = self.kind in ("number", "time", "boolean") or (self.kind == "text" and self.labels)
        return self.sql if is_short else f"left({self.sql}::text, {_SORTED_CHARACTERS})"


def of(tx: Transaction, plan: Plan) -> list[TargetColumn]:
    """Return the target's key columns, and then its outputs."""
    kinds = {
        name: "other" if is_money else _KINDS.get(category, "other")
        for name, category, is_money in tx.tuples(_CATALOG, target=plan.target)
    }
    keys = [TargetColumn(name, kinds.get(name, "other"), is_key=True) for name in plan.target_key]
    declared = {output.column: output for output in plan.per_row.outputs} if plan.recipe.is_correctable else {}

    def output(name: str) -> TargetColumn:
        kind = kinds.get(name, "other")
        if name not in declared:
            return TargetColumn(name, kind)
        labels = declared_labels(declared[name])
        return TargetColumn(name, kind, labels=labels, is_correctable=True, is_nullable=declared[name].nullable)

    return keys + [output(each.column) for each in plan.recipe.outputs if each.column not in plan.target_key]


def with_time(columns: list[TargetColumn]) -> dict[str, TargetColumn]:
    """Return all that rows can be filtered and sorted by: these columns and the time of writing, by name."""
    return {column.name: column for column in [*columns, TargetColumn(WRITTEN_AT, "time")]}


def named(columns: list[TargetColumn], name: str) -> TargetColumn:
    """Raises BadUsage."""
    known = with_time(columns)
    if name not in known:
        hint = suggest(name, known) or f"; it has {', '.join(known)}"
        raise BadUsage(f"the target has no column {name[:100]!r}{hint}")
    return known[name]
