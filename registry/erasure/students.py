"""Erasing a deleted row from what distillation keeps: its examples, and the students that learned from it."""

from datetime import timedelta

from registry.db.database import Transaction
from registry.erasure import source_rows
from registry.erasure.former_plans import Follower
from registry.erasure.reach import Reached
from registry.erasure.report import Erased
from registry.queue import distillations
from registry.transforms.distillation import examples, pools, students


def erase(tx: Transaction, reached: Reached, report: Erased) -> None:
    """Where results mix rows, nothing tells which texts held the row, so every student goes."""
    pipeline = reached.pipeline
    if reached.follower.is_former or not distillations.has_any(tx, pipeline.id):
        return
    # This takes the lock under which a round stores its results, so the pool is final when it is searched.
    distillations.note_erasure(tx, pipeline.id, reached.grains, of_any_row=reached.is_mixed_in)
    pooled = pools.erase(tx, pipeline.id, reached.grains)
    if pooled or reached.is_mixed_in:
        distillations.drop_vectors(tx, pipeline.id)
    dropped = distillations.forget_rows(tx, pipeline.id, reached.grains, of_any_row=reached.is_mixed_in)
    students.delete(tx, dropped)
    report.count(pipeline.name, "examples for its student", pooled + examples.erase(tx, pipeline.id, reached.grains))
    report.count(pipeline.name, "students", len(dropped))
    if dropped and reached.plan.distill:
        report.notes.append(f"{pipeline.name} trains its student again without the row.")


def expire(tx: Transaction, follower: Follower, age: timedelta) -> None:
    """A student can have seen only rows that were deleted after it was trained, so a young one may stay."""
    pipeline_id, plan = follower.pipeline.id, follower.plan
    if not distillations.has_any(tx, pipeline_id):
        return
    present = source_rows.present(tx, follower, may_read_views=False)
    examples.erase_absent(tx, pipeline_id, present)
    if pools.erase_absent(tx, pipeline_id, present):
        distillations.void_work(tx, pipeline_id)
        distillations.drop_vectors(tx, pipeline_id)
    mixes_rows = bool(plan.group or plan.joins)
    students.delete(
        tx, distillations.forget_absent_rows(tx, pipeline_id, present, tx.now() - age, of_any_row=mixes_rows)
    )
