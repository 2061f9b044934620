"""Reading what the source, the target and the dead letters hold for the grains of a chunk, in one statement."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from registry.capture.repeated_keys import RepeatedKey
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated
from registry.plans import grains
from registry.plans.plan import Plan
from registry.queue.outcomes import Deferral, Mark
from registry.state.pipelines import Pipeline

sql = Statements(__file__)


class GrainRow(NamedTuple):
    """What the source, the target and the dead letters hold for one grain. The inputs' columns follow it."""

    # None when the source has no eligible row.
    size: int | None
    fits: bool | None
    # None when the target has no row.
    is_foreign: bool | None
    input_hash: str | None
    result_hash: str | None
    dead_letter_state: str | None
    dead_letter_input_hash: str | None
    is_skipped: bool | None
    # Set for a group that may not be evaluated now.
    deferral: Deferral | None


def target_pieces(plan: Plan, *, has_target: bool) -> dict[str, str]:
    """Return the pieces that `target_and_dead_letter` needs. Without a target, every row reads as never written."""
    if has_target:
        return {"target": plan.target, "in_target": grains.has_grain(plan, "target", "c.grain")}
    columns = comma_separated(f"NULL::{type_} AS {name}" for name, type_ in plan.system_columns.items())
    return {"target": f"(SELECT {columns})", "in_target": "false"}


class RowReader:
    """Reads the grains of a pipeline that has no groups. `inputs` are SQL expressions of type text over the row `s`."""

    def __init__(self, pipeline: Pipeline, inputs: Sequence[str], *, has_target: bool = True) -> None:
        plan = pipeline.deployed
        is_skipped = (
            f"EXISTS (SELECT FROM rowmill.skipped k WHERE k.pipeline_id = {pipeline.id} AND k.grain = c.grain"
            f" AND k.digest = {grains.row_digest(plan)} OFFSET 0)"
        )
        self._id = pipeline.id
        self._statement = sql(
            "read",
            source=plan.rows,
            in_source=grains.has_grain(plan, "source", "c.grain"),
            **target_pieces(plan, has_target=has_target) | ({"target": plan.first_rows} if has_target else {}),
            eligible=grains.eligible(plan),
            inputs=comma_separated(f"{column} AS input_{n}" for n, column in enumerate(inputs)),
            size=" + ".join(f"coalesce(octet_length({column}), 0)::bigint" for column in inputs),
            is_skipped=is_skipped if pipeline.skips_history else "false",
            inputs_that_fit=comma_separated(f"CASE WHEN fits THEN input_{n} END" for n in range(len(inputs))),
        )

    def read(self, tx: Transaction, marks: Sequence[Mark], *, total_bytes: int, row_bytes: int) -> list[Any]:
        """Return a tuple for each grain: the fields of `GrainRow`, and then the inputs. Raises RepeatedKey."""
        keys = as_json([mark.grain for mark in marks])
        rows = tx.tuples(self._statement, id=self._id, grains=keys, bytes=total_bytes, row_bytes=row_bytes)
        if len(rows) > len(marks):
            raise RepeatedKey
        return rows
