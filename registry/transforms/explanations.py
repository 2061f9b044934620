"""What a transform can tell about one row of its target, and the parts of finding that out that transforms share."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import comma_separated, escape_percent
from registry.plans import grains, images
from registry.plans.plan import Plan
from registry.spend.answers import StoredAnswer
from registry.state.pipelines import Pipeline

AnsweredBy = Literal["model", "fallback", "student", "person", "function", "sql"]

_EXPLAINING = ("_input_hash", "_request_hash", "_answered_by")
_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


class WrittenRow(Struct, frozen=True):
    """What the target holds for one key."""

    outputs: dict[str, Any]
    # None if Rowmill did not write the row.
    generation: int | None
    written_at: datetime | None
    # An earlier recipe wrote it.
    is_outdated: bool
    # The text of its hashes and of `_answered_by`, where the target has those columns.
    system: dict[str, str | None]

    @property
    def input_hash(self) -> str:
        """In hexadecimal, or empty if the row has none."""
        return (self.system.get("_input_hash") or "").removeprefix("\\x")

    @property
    def result_hash(self) -> str:
        """In hexadecimal, or empty if the row has none."""
        return (self.system.get("_request_hash") or "").replace("-", "")


@dataclass
class Derivation:
    """How a row's result follows from its inputs. These are the fields of an `Explanation` that a transform fills."""

    answered_by: AnsweredBy
    # As they are now.
    inputs: dict[str, Any] = field(default_factory=dict)
    # Whether the written result was computed from other inputs.
    have_inputs_changed: bool = False
    # Why the transform gives no result for these inputs, although the filter lets the row pass.
    exclusion: str | None = None
    # For SQL, each output's expression.
    expressions: dict[str, str] | None = None
    # The request that the inputs make now, and whether that request gave the written result.
    request: Any = None
    is_request_exact: bool = False
    # The `provider/model` that the recipe names.
    asked: str | None = None
    answer: StoredAnswer | None = None
    notes: list[str] = field(default_factory=list)


def written_row(tx: Transaction, pipeline: Pipeline, condition: str, grain: str = "") -> WrittenRow | None:
    """Return the target's row `t` that meets a condition, which may name `c.grain`."""
    plan = pipeline.deployed
    outputs = images.image({output.column: False for output in plan.recipe.outputs}, prefix="t.")
    system = images.image({name: True for name in plan.system_columns if name in _EXPLAINING}, prefix="t.")
    is_outdated = f"{pipeline.is_stale} IS TRUE" if plan.recipe.costs_money else "false"
    columns = comma_separated([f"({outputs})::text", "t._generation", "t._written_at", is_outdated, system])
    rows = for_grain(tx, f"SELECT {columns} FROM {plan.target} t WHERE {condition} LIMIT 1", grain)
    return WrittenRow(_decode_exactly(rows[0][0]), *rows[0][1:]) if rows else None


def source_values(tx: Transaction, plan: Plan, grain: str) -> dict[str, Any]:
    """Return the columns that the plan reads of a source row, whether or not the row is eligible."""
    if plan.group:
        return {}
    values = images.image(images.watched(plan.reads))
    rows = for_grain(
        tx, f"SELECT ({values})::text FROM {plan.rows} s WHERE {grains.has_grain(plan, 'source', 'c.grain')}", grain
    )
    return dict(_decode_exactly(rows[0][0])) if rows else {}


def for_grain(tx: Transaction, query: str, grain: str) -> list[Any]:
    """Run a query that binds no values, and in which `c.grain` is this grain."""
    statement = f"SELECT found.* FROM (SELECT %(grain)s::text AS grain) c, LATERAL ({escape_percent(query)}) found"
    return tx.tuples(statement, grain=grain)
