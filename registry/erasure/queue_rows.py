"""Erasing a deleted row from the tables of the queue, and expiring what those keep of other deleted rows."""

from datetime import timedelta

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.erasure import source_rows
from registry.erasure.former_plans import Follower
from registry.erasure.reach import Reached
from registry.erasure.report import Erased
from registry.plans import grains
from registry.queue.batches import lifecycle, requests
from registry.spend import vectors

sql = Statements(__file__)

# The tables that have the columns `pipeline_id` and `grain`, with what the report calls their rows.
BY_GRAIN = {
    "dead_letters": "dead letters",
    "corrections": "corrections",
    "pending": "marks",
    "groups": "groups",
    "skipped": "skipped rows",
    "write_backs": "write-backs",
}
ERASED_TEXT = "this text may have quoted a deleted row, and has been erased"


def erase_entries(tx: Transaction, reached: Reached, report: Erased) -> None:
    """Delete the entries of the grains that are gone. Those of grains that remain lose what may quote the row."""
    plan, pipeline = reached.plan, reached.pipeline
    if reached.follower.is_former or not plan.recipe.is_keyed_by_source:
        return
    values = {"id": pipeline.id, "grains": reached.grains}
    gone = reached.grains
    if reached.is_mixed_in:
        present = source_rows.present(tx, reached.follower, may_read_views=True)
        gone = tx.column(sql("gone", present=present), **values)
    for table, what in BY_GRAIN.items():
        report.count(pipeline.name, what, tx.run(sql("delete", table=table), id=pipeline.id, grains=gone))
    report.count(pipeline.name, "errors of dead letters", tx.run(sql("blank_letters"), text=ERASED_TEXT, **values))
    report.count(pipeline.name, "corrected model values", tx.run(sql("forget_model_values"), **values))
    if corrected := tx.value(sql("count_corrections"), **values):
        report.remains(pipeline.name, f"corrections of results that included the row, until cleared: {corrected:,}")
    tried = tx.run(sql("blank_trial_rows"), is_mixed_in=reached.is_mixed_in, **values)
    report.count(pipeline.name, "rows of trials", tried)
    if tx.value(sql("is_being_tried"), **values):
        report.remains(pipeline.name, "any answer of a trial that is under way; run `erase` again when it has ended")


def is_claimed(tx: Transaction, pipeline_id: int, chosen: list[str]) -> bool:
    return bool(tx.value(sql("is_claimed"), id=pipeline_id, grains=chosen))


def erase_logged(tx: Transaction, reached: Reached, report: Erased) -> None:
    """Delete the row's changes and a cursor's copy of it. A rollup needs both, and consumes them itself."""
    plan, pipeline = reached.plan, reached.pipeline
    if reached.follower.is_former or reached.row_grain is None or not plan.recipe.is_keyed_by_source:
        return
    by_row = plan.by_row
    pieces = {
        "source": plan.source,
        "in_source": grains.has_grain(by_row, "source", "c.grain"),
        "before": grains.grain_of_image(by_row, "before"),
        "after": grains.grain_of_image(by_row, "after"),
    }
    values = {"id": pipeline.id, "grain": reached.row_grain}
    logged = tx.run(sql("delete_changes", **pieces), last_via=len(plan.enrichments), **values)
    report.count(pipeline.name, "logged changes", logged)
    report.count(pipeline.name, "copies of a cursor", tx.run(sql("delete_seen"), **values))


def erase_batched(tx: Transaction, reached: Reached, report: Erased) -> None:
    """Erase the row's requests from batches, and report those that a provider already has."""
    pipeline = reached.pipeline
    if not reached.plan.recipe.costs_money:
        return
    erased, batch_ids = requests.erase(
        tx, pipeline.name, pipeline.id, reached.grains, also_unawaited=reached.is_mixed_in
    )
    report.count(pipeline.name, "requests in batches", erased)
    if sent := set(batch_ids) - set(lifecycle.end_unsent(tx, batch_ids)):
        report.notes.append(
            f"The provider has the row in batches of {pipeline.name}: {len(sent)}. Rowmill deletes their files"
            " there when they end, and drops the row's result."
        )
    if tx.value(sql("has_unnamed_requests"), name=pipeline.name):
        report.remains(pipeline.name, "any request in a batch from before the upgrade; run `erase` again once it ends")


def erase_vectors(tx: Transaction, reached: Reached, report: Erased) -> None:
    if reached.plan.recipe.costs_money:
        name = reached.pipeline.name
        report.count(name, "vectors", vectors.erase(tx, name, reached.grains, also_others=reached.is_mixed_in))


def expire(tx: Transaction, follower: Follower, age: timedelta) -> None:
    """Delete the old corrections of deleted rows, and blank their old dead letters, even if the pipeline is stopped."""
    values = {"id": follower.pipeline.id, "age": age}
    if follower.plan.recipe.is_keyed_by_source and tx.value(sql("has_any_to_expire"), **values):
        present = source_rows.present(tx, follower, may_read_views=False)
        tx.run(sql("expire", present=present), text=ERASED_TEXT, **values)
