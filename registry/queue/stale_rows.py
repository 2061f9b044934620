"""Finding the rows of a target that may not fit their source rows, because a change waits or has failed.

Nothing is written to mark such a row. The log, the queue and the dead letters already say which they are, from the
moment that a change commits. The table `stale_row_queries` holds each pipeline's query for the SQL function
`rowmill.stale_rows`, because a view would block migrations of the source.
"""

from collections.abc import Sequence
from typing import Literal

from registry.capture import changes
from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.plans import grains, images
from registry.plans.plan import Plan

sql = Statements(__file__, uses=[changes.sql])

# A change of the row has not been processed, its processing has failed, or an earlier recipe wrote the row.
StaleReason = Literal["waiting", "failed", "outdated"]


def query(pipeline_id: int, plan: Plan) -> str:
    """Return SQL for the `grain` and the `reason` of each row that is waiting or has failed."""
    has_hashes = "_input_hash" in plan.recipe.system_columns
    return sql.script(
        "stale_rows",
        id=str(pipeline_id),
        changes=images.changes_of_the_source(plan),
        logged_grain=grains.grain_of_image(plan, "image"),
        target=plan.target,
        in_target=grains.has_grain(plan, "target", "c.grain"),
        input_hash="t._input_hash" if has_hashes else "NULL::bytea",
    )


def follow_plan(tx: Transaction, pipeline_id: int, plan: Plan) -> None:
    """Store the plan's query. A rollup has none, since its log does not say which of its rows a change touches."""
    if plan.recipe.is_keyed_by_source:
        tx.run(sql("store_query"), id=pipeline_id, query=query(pipeline_id, plan))
    else:
        tx.run(sql("delete_query"), id=pipeline_id)


def among(tx: Transaction, pipeline_id: int, plan: Plan, wanted: Sequence[str]) -> dict[str, StaleReason]:
    """Return the reason for each of these grains that is waiting or has failed."""
    return dict(tx.tuples(sql("among", query=query(pipeline_id, plan)), grains=list(wanted)))
