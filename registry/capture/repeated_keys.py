"""Detecting a key that the source returns twice. No index prevents that in a view, whose join may match two rows."""

from collections.abc import Sequence

import psycopg
from msgspec import structs

from registry.db.database import Transaction
from registry.db.statements import as_json, comma_separated, escape_percent
from registry.plans import grains
from registry.plans.plan import Plan

REPEATED_KEY = (
    "two rows of the source have the same key; fix the source, or declare capture.key as columns that tell its rows"
    " apart"
)


class RepeatedKey(psycopg.DataError):
    """Two rows have one key. This is one of the ROW_ERRORS, so the failing row is isolated as for any data error."""

    def __init__(self, message: str = REPEATED_KEY) -> None:
        super().__init__(message)


def error_with_key(plan: Plan, grain: str) -> RepeatedKey:
    """Return the error with the key or group in its message. That is a row's content, so it must not be logged."""
    return RepeatedKey(
        f"{'in the group' if plan.group else 'for the key'} {as_json(grains.key_of(plan, grain))}, {REPEATED_KEY}"
    )


def _may_repeat(plan: Plan) -> bool:
    """Whether keys need checking. Triggers require a unique index, and a rollup counts whatever rows it is given."""
    return plan.cursor is not None and plan.recipe.is_keyed_by_source


def require_none(tx: Transaction, plan: Plan, among: str | None = None) -> None:
    """Raise RepeatedKey if a key repeats. `among` is a query of source rows to check, by default the whole source."""
    if not _may_repeat(plan) or (plan.group and plan.recipe.is_computed_in_sql):
        return
    plan = structs.replace(plan.by_row, group=None)
    key = comma_separated(grains.key_columns(plan, "source"))
    within = f"({key}) IN (SELECT {key} FROM ({among}) s)" if among else f"num_nulls({key}) = 0"
    statement = (
        f"SELECT min({grains.grain_of_row(plan, 'source')}) FROM {plan.rows} s"
        f" WHERE {within} AND {grains.eligible(plan)} GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
    )
    if grain := tx.value(escape_percent(statement)):
        raise error_with_key(plan, grain)


def require_none_of(tx: Transaction, plan: Plan, keys: Sequence[str]) -> None:
    """Raise RepeatedKey if the source has two rows for one of these grains."""
    statement = (
        "SELECT FROM json_array_elements_text(%(grains)s::json) AS c (grain), LATERAL ("
        + escape_percent(
            f"SELECT FROM {plan.rows} s WHERE {grains.has_grain(plan, 'source', 'c.grain')} AND {grains.eligible(plan)}"
        )
        + " OFFSET 1) second LIMIT 1"
    )
    if _may_repeat(plan) and not plan.group and tx.run(statement, grains=as_json(keys)):
        raise RepeatedKey
