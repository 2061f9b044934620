"""The table `write_backs`, which marks the rows whose outputs must be copied to the source, and the copying itself.

The transaction that writes a target only adds marks. A refresh copies the outputs later, in transactions that are
short enough to hold locks on the application's rows.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated, literal, quoted
from registry.plans import grains
from registry.plans.plan import Plan, WriteBack
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[changes.sql])

ALTERED = "RM001"
# Rows are never waited for, but the source's triggers and constraints may want other locks. A commit that is lost
# brings its marks back with it, so the rows need not stay locked until it is on disk.
_BEFORE_COPYING = "SET LOCAL lock_timeout = 10; SET LOCAL synchronous_commit = off"


class DueRow(Struct, frozen=True):
    """A grain with its marks, as one snapshot showed it."""

    grain: str
    ids: list[int]
    # The bytes in which the row's inputs are stored.
    size: int
    # A digest of the row's inputs and its result. None if there is nothing to copy.
    fingerprint: str | None
    has_result: bool


def differs(plan: Plan) -> str:
    """SQL for whether the source's row `s` lacks the outputs of the target's row `t`."""
    return _any_differs(plan.write_back)


def _any_differs(columns: Sequence[WriteBack]) -> str:
    # Not every type has an equality, so they are compared as text.
    comparisons = [f"s.{quoted(c.column)}::text IS DISTINCT FROM {_value(c)}::text" for c in columns]
    return f"({' OR '.join(comparisons)})"


def holds_other_data(column: WriteBack) -> str:
    """SQL for whether the source's row `s` has a value that is neither empty nor the output in the target's row `t`."""
    held = f"s.{quoted(column.column)}::text"
    return f"({held} <> '' AND {held} IS DISTINCT FROM {_value(column)}::text)"


def _value(column: WriteBack) -> str:
    """SQL for what the source's column should hold. A cast to varchar(n) would truncate, where storing raises."""
    value = f"t.{quoted(column.column)}::text"
    if column.type.startswith("character("):
        # This type ignores spaces at the end.
        value = f"rtrim({value})"
    if column.is_required:
        return f"coalesce({value}, '')"
    return value if column.is_text else f"{value}::{column.type}"


class WriteBacks:
    """The statements of one pipeline's write-back. With `only`, they copy just those of its columns."""

    def __init__(self, pipeline: Pipeline, only: Collection[str] | None = None) -> None:
        self._id = pipeline.id
        plan = pipeline.deployed
        self._copied = [column for column in plan.write_back if only is None or column.column in only]
        columns = list(enumerate(self._copied))
        inputs = [f"s.{quoted(name)}" for name in sorted(plan.own_inputs)]
        compared = inputs + [f"t.{quoted(column.column)}" for column in plan.write_back]
        self._pieces = {
            "source": plan.source,
            "target": plan.target,
            "same_row": grains.same_row(plan),
            "grain": grains.grain_of_row(plan, "target"),
            "in_source": grains.has_grain(plan, "source", "c.grain"),
            "in_target": grains.has_grain(plan, "target", "c.grain"),
            "logged_grain": grains.grain_of_image(plan, "after"),
            "size": " + ".join(["0::bigint", *(f"coalesce(pg_column_size({name}), 0)" for name in inputs)]),
            "differs": _any_differs(self._copied),
            "fingerprint": f"md5(ROW({comma_separated(compared)})::text)",
            "values": comma_separated(f"{_value(column)} AS v{n}" for n, column in columns),
            "assignments": comma_separated(f"{quoted(column.column)} = c.v{n}" for n, column in columns),
        }

    def mark(self, tx: Transaction, keys: Sequence[str]) -> None:
        """Mark those of these grains whose row in the source lacks its result."""
        tx.run(sql("mark", **self._pieces), id=self._id, grains=as_json(keys))

    def mark_range(self, tx: Transaction, within: str) -> None:
        """Like `mark`, for the target's rows `t` for which `within` holds."""
        tx.run(sql("mark_range", within=within, **self._pieces), id=self._id)

    def mark_removed(self, tx: Transaction, keys: Sequence[str]) -> None:
        """Mark grains that have just lost their result, so that their columns are cleared.

        Later, nothing would tell them from rows that never had a result, whose columns are the application's.
        """
        if keys:
            tx.run(sql("mark_removed", **self._pieces), id=self._id, grains=as_json(keys))

    def due(self, tx: Transaction, rows: int, most_bytes: int) -> list[DueRow]:
        return tx.all(DueRow, sql("due", **self._pieces), id=self._id, rows=rows, bytes=most_bytes)

    def lacking_corrections(self, tx: Transaction, keys: Collection[str]) -> dict[str, list[str]]:
        """Map those of these grains whose row in the source lacks a correction to the corrected columns."""
        names = (f"CASE WHEN {_any_differs([column])} THEN {literal(column.column)} END" for column in self._copied)
        statement = sql("lacking_corrections", differing=comma_separated(names), **self._pieces)
        return dict(tx.tuples(statement, id=self._id, grains=as_json(list(keys)))) if keys else {}

    def copy_and_commit(self, tx: Transaction, rows: Sequence[DueRow]) -> None:
        """Update the rows that are free and unchanged, postpone the others, and commit.

        All of that is one round trip, so a slow or frozen worker cannot keep the application's rows locked. It raises
        an error with the SQLSTATE `ALTERED` if the update has changed an input, or has not left the copied values.
        """
        block = sql.script("copy", batch=literal(as_json(rows)), id=str(self._id), altered=ALTERED, **self._pieces)
        tx.script(f"{_BEFORE_COPYING}; DO {literal(block)}; COMMIT AND CHAIN")

    def end(self, tx: Transaction, rows: Sequence[DueRow]) -> None:
        tx.run(sql("end"), id=self._id, ids=[id_ for row in rows for id_ in row.ids])

    def postpone(self, tx: Transaction, rows: Sequence[DueRow]) -> None:
        tx.run(sql("postpone"), id=self._id, ids=[id_ for row in rows for id_ in row.ids])


def purge(tx: Transaction, pipeline_id: int) -> None:
    tx.run(sql("purge"), id=pipeline_id)
