"""Erasing a deleted row from a target that is keyed by its source, and from its child tables.

The row's own result is simply deleted. A result that mixed the row with others is deleted if it is out of date, and its
grain is marked, so that it is computed again from the rows that remain.
"""

from registry.capture.target_triggers import as_own_write
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import Statements, as_json, literal, quoted
from registry.erasure import source_rows
from registry.erasure.reach import Reached
from registry.erasure.report import Erased
from registry.ownership import owners
from registry.plans import grains, images
from registry.plans.plan import Plan
from registry.queue import pending
from registry.queue.copies import Copies
from registry.settings.model import Settings
from registry.spend import origins
from registry.transforms.registered import transform_of

sql = Statements(__file__)


def erase(tx: Transaction, settings: Settings, reached: Reached, report: Erased) -> None:
    """Delete the results, and set `reached.grains` for the erasers that follow."""
    plan, pipeline, follower = reached.plan, reached.pipeline, reached.follower
    own = [] if reached.own_grain is None else [reached.own_grain]
    reached.grains = own
    if not (plan.recipe.is_keyed_by_source and follower.has_written and source_rows.exists(tx, plan.target)):
        return
    if own and source_rows.exists(tx, plan.source):
        still_there = sql("in_source", source=plan.source, in_source=grains.has_grain(plan, "source", "c.grain"))
        if tx.value(still_there, grain=own[0]):
            reached.grains, reached.row_grain = [], None
            report.remains(pipeline.name, f"its result, since {TableName.parse(plan.source)} has a row with this key")
            return
    gone, suspect, outdated = own, list[str](), list[str]()
    if reached.is_mixed_in:
        pieces = {"present": source_rows.present(tx, follower, may_read_views=True), **_target_pieces(plan)}
        gone = [*own, *tx.column(sql("gone", **pieces), id=pipeline.id)]
        if follower.is_former:
            report.remains(pipeline.name, f"any result in {TableName.parse(plan.target)} that included the row")
        else:
            suspect = sorted(_suspects(tx, reached) - set(gone))
            outdated = sorted(transform_of(plan).outdated(tx, settings, pipeline, suspect)) if suspect else []
    reached.grains = [*gone, *outdated]
    removed = _delete(tx, reached, report)
    if follower.is_former:
        return
    Copies(pipeline).follow_removal(tx, reached.grains, removed)
    # SQL over single rows takes no marks. The change that made its result wrong is still in its log.
    if plan.group or not plan.recipe.is_computed_in_sql:
        for grain in outdated:
            pending.mark_one(tx, pipeline.id, grain)
    if outdated:
        report.notes.append(f"{pipeline.name} computes results again without the row: {len(outdated):,}.")
    if reached.is_mixed_in and not plan.group:
        _report_stale(tx, settings, reached, report)


def _suspects(tx: Transaction, reached: Reached) -> set[str]:
    """Return the grains whose results may have been computed with the row: some of those that await a new result."""
    plan, pipeline_id = reached.plan, reached.pipeline.id
    found: set[str] = set()
    if plan.group:
        found.update(tx.column(sql("groups_that_lost_members", **_target_pieces(plan)), id=pipeline_id))
        statement = sql(
            "groups_of_logged_deletes",
            group=grains.grain_of_image(plan, "image"),
            member=grains.grain_of_image(plan.by_row, "image"),
        )
        found.update(tx.column(statement, id=pipeline_id, member=reached.row_grain))
    if plan.lookups:
        # A deleted row leaves those that referred to it with nothing to look up.
        is_missing = " OR ".join(
            f"num_nonnulls({', '.join(f's.{quoted(label)}' for label in join.columns)}) = 0"
            for join in plan.lookups
            if join.columns
        )
        grain = grains.grain_of_row(plan, "source")
        pieces = {"rows": plan.rows, "source_grain": grain, "is_missing": is_missing or "false"}
        found.update(tx.column(sql("without_lookup", **pieces, **_target_pieces(plan)), id=pipeline_id))
    return found


def _report_stale(tx: Transaction, settings: Settings, reached: Reached, report: Erased) -> None:
    """Report the results whose inputs have changed in another way, since nothing tells whether they held the row."""
    plan, pipeline = reached.plan, reached.pipeline
    statement = sql(
        "awaiting",
        changes=images.changes_of_the_source(plan),
        logged_grain=grains.grain_of_image(plan, "image"),
        **_target_pieces(plan),
    )
    if stale := transform_of(plan).outdated(tx, settings, pipeline, tx.column(statement, id=pipeline.id)):
        report.remains(
            pipeline.name,
            f"stale results that may have included the row, until they are computed again: {len(stale):,};"
            " run `erase` again after that",
        )


def _delete(tx: Transaction, reached: Reached, report: Erased) -> list[str]:
    """Delete the rows of `reached.grains`, and return the grains that had one in the target."""
    plan, pipeline, chosen = reached.plan, reached.pipeline, as_json(reached.grains)
    removed: list[str] = []
    for each in [*(plan.of_child_tables if plan.child_tables else ()), plan]:
        if not (reached.grains and source_rows.exists(tx, each.target)):
            continue
        owners.lock_for_writing(tx, each.target, ["SET CONSTRAINTS ALL IMMEDIATE", as_own_write(pipeline.id)])
        has_answers = each is plan and plan.recipe.costs_money and plan.per_row.stores_answers
        statement = sql(
            "delete",
            target=each.target,
            in_target=grains.has_grain(each, "target", "c.grain"),
            result_hash="t._request_hash" if has_answers else "NULL::uuid",
            note=origins.noting_removals(literal(pipeline.name), "c.result_hash IS NOT NULL"),
        )
        removed = tx.column(statement, grains=chosen)
        report.count(pipeline.name, f"rows of {TableName.parse(each.target)}", len(removed))
    return removed


def _target_pieces(plan: Plan) -> dict[str, str]:
    return {"target": plan.target, "grain": grains.grain_of_row(plan, "target")}
