"""A student's life as an artifact: publishing it, dropping it, and following an edit of its pipeline."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from msgspec import structs

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.learning import artifacts
from registry.learning.distillation.shapes import Certificate, StudentFiles
from registry.plans.plan import Plan
from registry.queue import distillations
from registry.queue.distillations import Distillation
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.distillation import examples
from registry.transforms.distillation.labels import values_of


def question_of(plan: Plan) -> str | None:
    """Return the digest of all that a student depends on. The types of the target's columns are no part of it."""
    if plan.distill is None:
        return None
    recipe = plan.question
    outputs = [(output.column, output.description, values_of(output), output.nullable) for output in recipe.outputs]
    asked = (recipe.provider, recipe.model, recipe.form, recipe.inputs, recipe.members, outputs)
    return sha256(as_json([asked, plan.distill.encoder]).encode()).hexdigest()[:32]


def follow_plan(tx: Transaction, pipeline_id: int, plan: Plan, earlier: Plan | None) -> None:
    """Retire the student of another request, and restore the one that this plan's request had before."""
    if earlier and earlier.key != plan.key:
        # Its grains may be spelled differently now, and then an erasure would not find them.
        purge(tx, pipeline_id)
    tolerance = plan.distill.tolerance if plan.distill else None
    delete(tx, distillations.make_current(tx, pipeline_id, question_of(plan), tolerance))


def purge(tx: Transaction, pipeline_id: int) -> None:
    delete(tx, distillations.purge(tx, pipeline_id))


def delete(tx: Transaction, student_ids: Iterable[int]) -> None:
    """Delete students that no distillation refers to any more."""
    for student_id in student_ids:
        if student := artifacts.by_id(tx, student_id):
            artifacts.delete(tx, student)


def publish(
    tx: Transaction,
    settings: Settings,
    pipeline: Pipeline,
    state: Distillation,
    files: StudentFiles,
    certificate: Certificate,
    seen: Sequence[str],
) -> None:
    """Let a student serve in place of the last one. `seen` lists the grains that its training has read."""
    record = {"tolerance": state.tolerance, **structs.asdict(certificate)}
    name = f"{pipeline.name}.student"
    student = artifacts.add(
        tx, "student", name, files, record, max_bytes=settings.max_artifact_bytes, pipeline=pipeline.name
    )
    distillations.update(
        tx,
        state.id,
        revises=True,
        student_id=student.id,
        threshold=certificate.threshold,
        reason=None,
        stood_down_at=None,
        audits_after=examples.newest_id(tx, state.id),
        audits=0,
        sample_rows=certificate.sample_rows,
        student_rows=certificate.student_rows,
        differing_rows=certificate.differing_rows,
        bound=certificate.bound,
    )
    distillations.note_learned(tx, state.id, seen)
    delete(tx, filter(None, [state.student_id]))


def drop(tx: Transaction, state: Distillation, reason: str) -> None:
    """Send every row to the model from now on."""
    distillations.update(tx, state.id, revises=True, student_id=None, learned_rows=None, reason=reason)
    delete(tx, filter(None, [state.student_id]))
