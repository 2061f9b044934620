"""Comparing a target's values with freshly computed values."""

from collections.abc import Iterator
from typing import Any, Literal

from registry.db.database import Transaction
from registry.plans.formulas import Formula

DifferenceKind = Literal["missing", "extra", "different"]

_PAGE_ROWS = 1000


def pages(tx: Transaction, statement: str, pipeline_id: int) -> Iterator[list[tuple[DifferenceKind, Any]]]:
    """Fetch the differences that a query gives, a page at a time. The query's parameter `id` is the pipeline's."""
    with tx.connection.cursor("differences") as cursor:
        cursor.execute(statement, {"id": pipeline_id})
        while page := cursor.fetchmany(_PAGE_ROWS):
            yield page


def differs(formula: Formula, stored: str, fresh: str) -> str:
    """The condition that a stored value differs from its fresh value.

    Most types are compared as text, since not every type has an equality. Numbers are not, since 1.0 equals 1.00.
    """
    is_compared_by_value = formula.type.startswith(("numeric", "integer", "bigint", "boolean"))
    cast = f"::{formula.type}" if is_compared_by_value else f"::{formula.type}::text"
    return f"{stored}{cast} IS DISTINCT FROM {fresh}{cast}"


def differs_beyond_rounding(formula: Formula, stored: str, fresh: str) -> str:
    """Like `differs`, but with a tolerance for floats, whose sum depends on the order in which they are added."""
    if formula.natural_type in ("real", "double precision") and formula.type in ("real", "double precision", "numeric"):
        tolerance = 1e-4 if "real" in (formula.type, formula.natural_type) else 1e-9
        close = f"abs({stored} - {fresh}) <= {tolerance} * (1 + abs({fresh}))"
        return f"({stored} IS DISTINCT FROM {fresh} AND ({close} AND {fresh} - {fresh} = 0) IS NOT TRUE)"
    return differs(formula, stored, fresh)
