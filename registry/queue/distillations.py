"""The table `distillations`: for each distilled request, its student, its rounds, and when it is next reviewed.

`transforms.distillation` decides what is stored here. The queue itself needs to know only which backfills must wait.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from registry.db import binary
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)

_KEPT_RETIRED = 5


class Distillation(Struct, frozen=True):
    """A row of `rowmill.distillations`. Its migration describes the columns."""

    id: int
    pipeline_id: int
    question: str
    tolerance: float
    revision: int
    erasures: int
    attempts: int
    student_id: int | None
    student_digest: str | None
    threshold: float | None
    reason: str | None
    stood_down_at: datetime | None
    audits_after: int
    drifted_after: int
    tried_through: int | None
    tried_rows: int
    tried_at: datetime | None
    is_seeded: bool
    sample_rows: int
    student_rows: int
    differing_rows: int
    bound: float | None
    audits: int
    row_nanodollars: int | None
    backfill_id: int | None
    in_rounds: bool
    round_at: datetime | None
    outside_rows: int
    pool_limit: int | None
    has_trainer: bool
    # Reviews take place. Otherwise nobody would act on an audit, so no student serves and no backfill waits.
    is_attended: bool

    @property
    def seed(self) -> int:
        return int(self.question[:7], 16)


def current(tx: Transaction, pipeline_id: int) -> Distillation | None:
    return next(iter(current_of(tx, [pipeline_id])), None)


def current_of(tx: Transaction, pipeline_ids: list[int]) -> list[Distillation]:
    return tx.all(Distillation, sql("current"), ids=pipeline_ids)


def has_any(tx: Transaction, pipeline_id: int) -> bool:
    return bool(
        tx.value("SELECT EXISTS (SELECT FROM rowmill.distillations WHERE pipeline_id = %(id)s)", id=pipeline_id)
    )


def make_current(tx: Transaction, pipeline_id: int, question: str | None, tolerance: float | None) -> list[int]:
    """Retire the pipeline's other requests, and start or restore this one, if there is one.

    Returns the ids of the students that nothing refers to any more.
    """
    tx.run(sql("retire"), id=pipeline_id, question=question)
    values = {"id": pipeline_id, "question": question, "tolerance": tolerance}
    unused = tx.column(sql("tighten"), **values)
    if question:
        tx.run(sql("make_current"), **values)
    return [*filter(None, unused + tx.column(sql("delete_oldest"), id=pipeline_id, kept=_KEPT_RETIRED))]


def purge(tx: Transaction, pipeline_id: int) -> list[int]:
    """Delete all of a pipeline's distillations, and return the ids of their students."""
    return [*filter(None, tx.column(sql("purge"), id=pipeline_id))]


def fence(tx: Transaction, read: Distillation) -> bool:
    """Lock the row until the transaction ends. Returns False if it has been revised since it was read."""
    return bool(tx.run(sql("fence"), id=read.id, revision=read.revision))


def note_rows(tx: Transaction, read: Distillation, review_seconds: float) -> bool:
    """Like `fence`, and also request a review. Returns False after an erasure too, which may be of these rows."""
    as_read = {"id": read.id, "revision": read.revision, "erasures": read.erasures}
    return bool(tx.run(sql("note_rows"), seconds=review_seconds, **as_read))


def update(tx: Transaction, distillation_id: int, /, *, revises: bool = False, **columns: object) -> None:
    assignments = "".join(f", {name} = %({name})s" for name in columns)
    statement = sql.script("update", assignments=assignments)
    tx.run(statement, id=distillation_id, revisions=int(revises), **columns)


# Reviews


def begin_review(tx: Transaction, pipeline_id: int) -> Distillation | None:
    """Count an attempt. It stays counted if the worker dies."""
    tx.run(sql("begin_review"), id=pipeline_id)
    return current(tx, pipeline_id)


def end_review(
    tx: Transaction, distillation_id: int, seconds: float | None, attempts: int, news_seconds: float
) -> None:
    """Schedule the next review, or with None leave that to the next rows."""
    tx.run(sql("end_review"), id=distillation_id, seconds=seconds, attempts=attempts, news_seconds=news_seconds)


# Rounds


def begin_rounds(tx: Transaction, pipeline_id: int, backfill_id: int) -> bool:
    """Make a backfill wait while its rows are chosen. Returns False if that has been done for it before."""
    return bool(tx.run(sql("begin_rounds"), id=pipeline_id, backfill_id=backfill_id))


def load_state(tx: Transaction, distillation_id: int) -> str | None:
    state: str | None = tx.value(sql("load_state"), id=distillation_id)
    return state


def vectors(tx: Transaction, distillation_id: int) -> bytes | None:
    stored: bytes | None = binary.select(tx, sql("vectors"), id=distillation_id)[0][0]
    return stored


# Students


def note_learned(tx: Transaction, distillation_id: int, grains: Sequence[str]) -> None:
    tx.run(sql("note_learned"), id=distillation_id, grains=as_json(grains))


# Erasure


def void_work(tx: Transaction, pipeline_id: int) -> None:
    """Keep a training that is under way from storing its result."""
    tx.run(sql("void_work"), id=pipeline_id)


def drop_vectors(tx: Transaction, pipeline_id: int) -> None:
    tx.run(sql("drop_vectors"), id=pipeline_id)


def note_erasure(tx: Transaction, pipeline_id: int, grains: Sequence[str], *, of_any_row: bool) -> None:
    """Tell the review that is under way of these grains, and take the lock under which it stores its results."""
    tx.run(sql("note_erasure"), id=pipeline_id, grains=grains, any=of_any_row)


def erased_among(tx: Transaction, distillation_id: int, grains: Sequence[str]) -> set[str]:
    """Return those of the grains that have been erased since the review began."""
    return set(tx.column(sql("erased_among"), id=distillation_id, grains=as_json(grains)))


def holds_erased_data(tx: Transaction, distillation_id: int, grains: Sequence[str]) -> bool:
    """Whether these grains' texts, as the review has read them, may hold a row that has been erased since."""
    return bool(tx.value(sql("erased_in_any"), id=distillation_id) or erased_among(tx, distillation_id, grains))


def forget_rows(tx: Transaction, pipeline_id: int, grains: Sequence[str], *, of_any_row: bool) -> list[int]:
    """Have the students that saw these grains retrained, and return their ids."""
    has_seen = sql.script("has_seen_grains")
    return tx.column(sql.script("drop_students", condition=has_seen), id=pipeline_id, grains=grains, any=of_any_row)


def forget_absent_rows(
    tx: Transaction, pipeline_id: int, present: str, before: datetime, *, of_any_row: bool
) -> list[int]:
    """Have the students from before a time retrained, if the query `present` lacks a grain that they saw."""
    statement = sql.script("drop_students", condition=sql("has_seen_absent", present=present))
    return tx.column(statement, id=pipeline_id, before=before, any=of_any_row)
