"""What a transform's preview holds, and the parts of making one that transforms share."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import as_json, escape_percent
from registry.plans import grains
from registry.plans.formulas import Formula
from registry.plans.plan import Plan
from registry.queue.backfill_pages import newest_first

SAMPLE_ROWS = 5
MAX_VALUE_BYTES = 2048


class PreviewColumn(Struct, frozen=True):
    name: str
    role: Literal["grain_key", "input", "output", "key", "measure"]
    type: str
    description: str | None = None


class Note(Struct, frozen=True):
    severity: Literal["info", "warning"]
    title: str
    message: str


@dataclass
class TransformPreview:
    """The fields of the operation's `Preview` that a transform fills."""

    columns: list[PreviewColumn]
    notes: list[Note]
    rows: list[dict[str, Any]] = field(default_factory=list)
    request: dict[str, Any] | None = None
    url: str | None = None
    max_output_tokens: int | None = None
    statement: str | None = None
    groups: int | None = None


def failing_row_note(grain: str, error: Exception) -> Note:
    """The note for a sampled row whose inputs cannot be read."""
    return Note("warning", "A row would fail", f"The row {grain}: {error}")


def key_columns(plan: Plan) -> list[PreviewColumn]:
    return [PreviewColumn(part.source, "grain_key", part.type) for part in plan.key]


def newest_rows(plan: Plan) -> str:
    """A query for the few newest rows of the source that belong in the target."""
    return (
        f"SELECT * FROM {plan.rows} s WHERE {grains.eligible(plan)} ORDER BY {newest_first(plan)} LIMIT {SAMPLE_ROWS}"
    )


def first_rows(tx: Transaction, statement: str, tail: str) -> tuple[list[dict[str, Any]], int]:
    """Run a query with an ORDER BY and LIMIT in `tail`. Returns its rows, and how many it has without that limit."""
    rows = tx.tuples(escape_percent(f"SELECT row_to_json(_row.*), count(*) OVER () FROM ({statement}) _row {tail}"))
    return [shortened(row) for row, _ in rows], rows[0][1] if rows else 0


def narrowing_notes(formulas: list[Formula]) -> list[Note]:
    """A warning for each column whose type is not that of its expression."""
    return [
        Note(
            "warning",
            "Values may be narrowed",
            f"{formula.column} is {formula.natural_type}, and its column {formula.type}.",
        )
        for formula in formulas
        if formula.type not in (formula.natural_type, "text", "numeric")
    ]


def shortened(row: dict[str, Any]) -> dict[str, Any]:
    return {name: capped(value) for name, value in row.items()}


def capped(value: Any) -> Any:
    """Shorten a value whose text is longer than MAX_VALUE_BYTES."""
    encoded = (value if isinstance(value, str) else as_json(value)).encode()
    return value if len(encoded) <= MAX_VALUE_BYTES else encoded[: MAX_VALUE_BYTES - 3].decode(errors="ignore") + "…"
