"""The table `orphaned_answers`, and the deletion of those answers.

An answer is orphaned if the row that it was bought for is gone. Where a result mixes rows, as a group's does, it is
also orphaned once the inputs are others, since the earlier inputs may have held a deleted row. Any pipeline may use any
answer, so `spare_used` must run for every pipeline between listing answers and deleting them.
"""

from datetime import timedelta

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.erasure import source_rows
from registry.erasure.former_plans import Follower
from registry.plans import grains
from registry.spend import answers, origins
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.requests import result_hash_sql

sql = Statements(__file__, uses=[answers.sql])


def stores_answers(follower: Follower) -> bool:
    return follower.plan.recipe.costs_money and follower.plan.per_row.stores_answers


def result_hashes(tx: Transaction, pipeline: Pipeline, request_hash: str) -> list[str]:
    """Return SQL for each hash that the target may hold for an answer. A stale row has an earlier generation's."""
    recipe = pipeline.deployed.per_row
    refinements = [[output.jsonata for output in recipe.outputs]]
    refinements += tx.column(sql("deployed_refinements"), id=pipeline.id)
    return list(dict.fromkeys(result_hash_sql(request_hash, recipe.provider, outputs) for outputs in refinements))


def payers(tx: Transaction) -> dict[str, bool]:
    """Map the name of each pipeline that has stored answers to whether some of them have no origin."""
    return dict(tx.tuples(sql("payers")))


def update(tx: Transaction, follower: Follower, *, mixes_rows: bool, is_due_now: bool = False) -> None:
    """Make the list agree with the source for a pipeline's answers. `erase` sets `is_due_now`."""
    statement = sql(
        "update",
        **_rows(tx, follower, may_read_views=is_due_now),
        result_hash=result_hashes(tx, follower.pipeline, "a.request_hash")[0],
        row_hash=origins.row_hash("grain"),
        inputs_hash=origins.inputs_hash("encode(_input_hash, 'hex')"),
    )
    pipeline = follower.pipeline
    tx.run(statement, id=pipeline.id, name=pipeline.name, mixes_rows=mixes_rows, is_due_now=is_due_now)


def add_of_row(tx: Transaction, follower: Follower, grain: str) -> int:
    """List every answer that was bought for a grain, and its last result, as due now. Returns their number."""
    pieces = {"row_hash": origins.row_hash("(SELECT grain FROM erased)")}
    pieces["result_hashes"] = ", ".join(result_hashes(tx, follower.pipeline, "a.request_hash"))
    return tx.run(sql("add_of_row", **pieces), name=follower.pipeline.name, grain=grain)


def add_unlinked(tx: Transaction, follower: Follower) -> None:
    """List a pipeline's answers that name no row, and that its rows do not use, as due now."""
    tx.run(_about_unused(tx, follower, "add_unlinked"), name=follower.pipeline.name)


def needs_relinking(tx: Transaction, follower: Follower) -> bool:
    """Return whether `add_unlinked` would list answers whose rows have not been looked for."""
    return bool(tx.value(_about_unused(tx, follower, "needs_relinking"), name=follower.pipeline.name))


def _about_unused(tx: Transaction, follower: Follower, statement: str) -> str:
    result_hash = result_hashes(tx, follower.pipeline, "a.request_hash")[0]
    return sql(statement, **_rows(tx, follower, may_read_views=True), result_hash=result_hash)


def add_of_unknown_payers(tx: Transaction, known: list[str]) -> None:
    """List the answers of the pipelines whose plans are lost as due now. They may have read any table."""
    tx.run(sql("add_of_unknown_payers"), known=known)


def count_due_now(tx: Transaction) -> int:
    return int(tx.value(sql("count_due"), age=None))


def are_due(tx: Transaction, age: timedelta | None) -> bool:
    """Return whether any answer has been listed for this long. None stands for those that are due now."""
    return bool(tx.value(sql("are_due"), age=age))


def spare_used(tx: Transaction, follower: Follower, *, may_read_views: bool) -> None:
    """Take the answers that this pipeline's existing rows use off the list."""
    rows = _rows(tx, follower, may_read_views=may_read_views)
    for result_hash in result_hashes(tx, follower.pipeline, "o.request_hash"):
        tx.run(sql("spare_used", **rows, result_hash=result_hash), id=follower.pipeline.id)


def delete_due(tx: Transaction, age: timedelta | None) -> int:
    """Delete the answers for which `are_due` holds, and return their number."""
    return tx.run(sql("delete_due"), age=age)


def _rows(tx: Transaction, follower: Follower, *, may_read_views: bool) -> dict[str, str]:
    plan, written = follower.plan, sql.script("no_written_rows")
    if follower.has_written and source_rows.exists(tx, plan.target):
        written = sql.script("written_rows", target=plan.target, grain=grains.grain_of_row(plan, "target"))
    return {"present": source_rows.present(tx, follower, may_read_views=may_read_views), "written": written}
