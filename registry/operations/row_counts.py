"""Counting a target's rows and their labels: exactly where that is cheap, and otherwise in a sample of its pages."""

from typing import Any

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.statements import comma_separated, escape_percent
from registry.operations import row_filters
from registry.operations.row_filters import ALL_ROWS, RowFilter, Selection
from registry.operations.target_columns import TargetColumn

SAMPLED_ROWS = 100_000
MAX_LABELS = 200
# A text that SQL computes declares no labels. It counts as a label if it has no more values than this.
_MAX_UNDECLARED_LABELS = 20
_MAX_LABEL_CHARACTERS = 200


class LabelCount(Struct, frozen=True):
    label: str | None
    rows: int


class NumberTotal(Struct, frozen=True):
    """Both are None if no row has a value. NaN and infinities are left out."""

    sum: float | None
    mean: float | None


class RowCounts(Struct, frozen=True):
    rows: int
    # Set if every figure is an estimate: the number of the target's rows that were read, matching or not.
    sample_rows: int | None
    # For each output with a closed set of values, the commonest first. A row counts once for each item of a list.
    labels: dict[str, list[LabelCount]]
    numbers: dict[str, NumberTotal]


def count(db: Database, name: str, wanted: RowFilter = ALL_ROWS, *, thorough: bool = False) -> RowCounts:
    """Count the rows that a search and filters match, with the distribution of their labels and the totals of their
    numbers. The figures of a large target are estimates from a sample, unless `thorough` is set.
    """
    with row_filters.selecting(db, name, wanted, reads_all=thorough) as (tx, selection):
        outputs = [column for column in selection.columns if not column.is_key]
        labelled = [column for column in outputs if _may_hold_labels(selection, column)]
        numbers = [column for column in outputs if column.kind == "number"]
        share = 1 if thorough else _sampled_share(tx, selection)
        read = f"{selection.candidates} t"
        if share < 1:
            read += f" TABLESAMPLE SYSTEM ({100 * share}) REPEATABLE (0)"
        ((rows, *figures),) = tx.tuples(escape_percent(_statement(selection, read, labelled, numbers)))
        sample_rows = tx.value(escape_percent(f"SELECT count(*) FROM {read}")) if share < 1 else None

    distributions = {
        column.name: [LabelCount(label, round(found / share)) for label, found in pairs or ()]
        for column, pairs in zip(labelled, figures[: len(labelled)], strict=True)
        if column.labels or len(pairs or ()) <= _MAX_UNDECLARED_LABELS
    }
    totals = {column.name: _total(pair, share) for column, pair in zip(numbers, figures[len(labelled) :], strict=True)}
    return RowCounts(round(rows / share), sample_rows, distributions, totals)


def _may_hold_labels(selection: Selection, column: TargetColumn) -> bool:
    is_computed_text = column.kind == "text" and selection.plan.recipe.is_computed_in_sql
    return bool(column.labels) or column.kind == "boolean" or is_computed_text


def _sampled_share(tx: Transaction, selection: Selection) -> float:
    if selection.is_listed or selection.is_cheap(tx):
        return 1
    _, rows = row_filters.planned(tx, f"SELECT FROM {selection.plan.target}")
    enough = row_filters.CHEAPLY_SEARCHED_ROWS if selection.searched else SAMPLED_ROWS
    return min(1, enough / max(1, rows))


def _statement(selection: Selection, read: str, labelled: list[TargetColumn], numbers: list[TargetColumn]) -> str:
    """One pass over the target finds the matching rows, so a search is evaluated once."""
    kept = comma_separated(dict.fromkeys(column.sql for column in [*labelled, *numbers]))
    figures = ["(SELECT count(*) FROM matching)", *map(_distribution, labelled), *map(_sum_and_mean, numbers)]
    return (
        f"WITH matching AS MATERIALIZED (SELECT {kept} FROM {read} WHERE {selection.condition})"
        f" SELECT {comma_separated(figures)}"
    )


def _distribution(column: TargetColumn) -> str:
    value = f"unnest({column.sql})" if column.kind == "list" else column.sql
    counts = (
        f"SELECT left(value::text, {_MAX_LABEL_CHARACTERS}) AS label, count(*) AS n"
        f" FROM (SELECT {value} AS value FROM matching t) items GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MAX_LABELS}"
    )
    return f"(SELECT json_agg(json_build_array(label, n) ORDER BY n DESC, label) FROM ({counts}) counts)"


def _sum_and_mean(column: TargetColumn) -> str:
    return (
        f"(SELECT ARRAY[sum(n), avg(n)] FROM (SELECT {column.sql}::numeric AS n FROM matching t) numbers"
        " WHERE abs(n) < 1e290)"
    )


def _total(pair: list[Any], share: float) -> NumberTotal:
    total, mean = pair
    return NumberTotal(None, None) if total is None else NumberTotal(float(total) / share, float(mean))
