"""Keeping the text of a value the same when its column is widened.

From numeric(10,2) to numeric(12,4), 1.50 becomes 1.5000, and a date that becomes a timestamp gains a time. The values
are equal, but prompts and digests are made of their text. So a plan remembers a column's former types, and writes
each value as the first of them that can hold it.
"""

from collections.abc import Callable

from registry.db.columns import Column
from registry.db.statements import quoted
from registry.db.widening import holds, parse
from registry.plans.plan import Plan

# Widening one of these changes the text of its values.
_RESPELLED = ("date", "timestamp without time zone", "real", "character", "cidr")


def canonical_text(base: str, value: str) -> str:
    """SQL for the text of a key's value. Values that are equal, such as 1.0 and 1.00, have the same text."""
    if base == "numeric":
        return f"trim_scale({value})::text"
    return f"lower({value}::text)" if base == "citext" else f"{value}::text"


def former_types(columns: list[Column], earlier: Plan) -> dict[str, list[str]]:
    """For each of these columns that has been widened, the earlier types in which its values had another text."""
    earlier_types = {column.name: column.type for column in earlier.reads}
    by_column = {}
    for column in columns:
        types = earlier.former_types.get(column.name, [])
        if _respells(old := earlier_types.get(column.name, column.type), column.type):
            types = [*types, old]
        if types := [type_ for type_ in types if type_ != column.type and holds(column.type, type_)]:
            by_column[column.name] = types
    return by_column


def _respells(old: str, new: str) -> bool:
    before, after = parse(old), parse(new)
    if after.is_array:
        return False
    if after.name == "numeric":
        return after.scale > before.scale
    return before.name in _RESPELLED and (before.name != after.name or before.name == "character")


def spelled(plan: Plan, name: str, write: Callable[[str], str]) -> str:
    """SQL for a column of the row `s`. If the column has former types, `write` turns its value into text or JSON."""
    value = f"s.{quoted(name)}"
    if name not in plan.former_types:
        return value
    narrowed = [_narrowed(value, type_) for type_ in plan.former_types[name]]
    cases = " ".join(f"WHEN {former} = {value} THEN {write(former)}" for former in narrowed)
    return f"(CASE {cases} WHEN {value} IS NOT NULL THEN {write(value)} END)"


def as_text(plan: Plan, name: str) -> str:
    """SQL for a column's text. Unlike a cast to text, concat gives exactly what PostgreSQL prints for a value."""
    return spelled(plan, name, lambda value: f"concat({value})")


def as_json(plan: Plan, name: str) -> str:
    return spelled(plan, name, lambda value: f"to_json({value})")


def _narrowed(value: str, type_: str) -> str:
    """SQL for the value in a former type. A plain cast would raise an error for a number that is out of range."""
    former = parse(type_)
    if former.name in ("smallint", "integer", "bigint", "numeric"):
        return f"round({value}, {former.scale})"
    if former.name == "real":
        return f"(CASE WHEN abs({value}) BETWEEN 1.2e-38 AND 3.4e38 THEN {value}::real END)"
    return f"{value}::{type_}"
