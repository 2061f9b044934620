"""The tables `examples` and `unaudited_rows`: the rows that the model was asked about, and those that it was not."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.learning.distillation.shapes import MAX_POOL_TEXTS
from registry.queue import pending
from registry.queue.backfills import Backfill

sql = Statements(__file__, uses=[pending.sql])

# Of the rows that were drawn at random, and of the others.
_KEPT = MAX_POOL_TEXTS


class NewExample(Struct, gc=False):
    grain: str
    request_hash: str
    is_drawn: bool
    predicted: Sequence[str] | None = None
    confidence: float | None = None


class StoredExample(NamedTuple):
    id: int
    grain: str
    request_hash: str
    is_drawn: bool
    confidence: float | None


class StoredAudit(NamedTuple):
    noted_at: datetime
    confidence: float
    predicted: list[str]
    # The JSON of the model's answer.
    answer: str


def add(tx: Transaction, distillation_id: int, examples: Sequence[NewExample]) -> None:
    """Note rows for the model. A request that is noted already stays as it is."""
    if examples:
        tx.run(sql("add"), id=distillation_id, rows=as_json(examples))


def newest_id(tx: Transaction, distillation_id: int) -> int:
    return int(tx.value(sql("newest_id"), id=distillation_id))


def every(tx: Transaction, distillation_id: int) -> list[StoredExample]:
    """Return the examples, oldest first."""
    return [StoredExample(*row) for row in tx.tuples(sql("every"), id=distillation_id)]


def count_answered(tx: Transaction, distillation_id: int, *, after: int, only_drawn: bool = False, most: int) -> int:
    return int(tx.value(sql("count_answered"), id=distillation_id, after=after, only_drawn=only_drawn, most=most))


def audits(tx: Transaction, distillation_id: int, *, after: int, most: int) -> list[StoredAudit]:
    """Return the newest audits that the model has answered, oldest first."""
    return [StoredAudit(*row) for row in reversed(tx.tuples(sql("audits"), id=distillation_id, after=after, most=most))]


def oldest_awaited_audit(tx: Transaction, distillation_id: int, *, after: int) -> datetime | None:
    """Return when the oldest audit of unaudited rows was made that may still get its answer."""
    noted_at: datetime | None = tx.value(sql("oldest_awaited_audit"), id=distillation_id, after=after)
    return noted_at


def awaited_seconds(tx: Transaction, distillation_id: int) -> float | None:
    """Return how long the newest example without an answer has waited, if one may still get its answer."""
    seconds: float | None = tx.value(sql("awaited_seconds"), id=distillation_id)
    return seconds


def prune(tx: Transaction, distillation_id: int) -> None:
    """Delete the oldest examples of each sort, so that a pipeline's training data has a bounded size."""
    for is_drawn in (False, True):
        tx.run(sql("prune"), id=distillation_id, is_drawn=is_drawn, kept=_KEPT)


def note_unaudited(tx: Transaction, distillation_id: int, backfill_id: int | None, grains: Sequence[str]) -> None:
    tx.run(sql("note_unaudited"), id=distillation_id, backfill_id=backfill_id, grains=as_json(grains))


def note_audited(tx: Transaction, distillation_id: int, before: datetime) -> None:
    """Accept the student's rows from before a good audit."""
    tx.run(sql("note_audited"), id=distillation_id, before=before)


def doubt_unaudited(tx: Transaction, distillation_id: int) -> int:
    """Note that the student's rows since its last good audit must be redone, and return their number."""
    return int(tx.value(sql("doubt_unaudited"), id=distillation_id))


def doubted_backfills(tx: Transaction, distillation_id: int) -> list[int]:
    """Return the ids of the backfills whose rows must be redone and are not marked yet."""
    return tx.column(sql("doubted_backfills"), id=distillation_id)


def redo_live(tx: Transaction, distillation_id: int, pipeline_id: int) -> None:
    """Mark the doubted rows that were live."""
    tx.run(sql("redo_live"), distillation_id=distillation_id, id=pipeline_id, written_by=None)


def redo_backfilled(tx: Transaction, distillation_id: int, written_by: int, payer: Backfill) -> int:
    """Mark the doubted rows that a backfill wrote as rows of `payer`, and return their number."""
    of_payer = {"id": payer.pipeline_id, "backfill_id": payer.id, "force": "student"}
    return tx.run(sql("redo_backfilled"), distillation_id=distillation_id, written_by=written_by, **of_payer)


def erase(tx: Transaction, pipeline_id: int, grains: Sequence[str]) -> int:
    """Remove these grains from all of a pipeline's distillations, and return the number of examples."""
    return _remove(tx, pipeline_id, "SELECT unnest(%(grains)s::text[]) AS grain", grains=grains)


def erase_absent(tx: Transaction, pipeline_id: int, present: str) -> None:
    """Remove the grains that the query `present` lacks."""
    _remove(tx, pipeline_id, sql("absent", present=present))


def _remove(tx: Transaction, pipeline_id: int, gone: str, **values: object) -> int:
    return int(tx.value(sql.script("remove", gone=gone), id=pipeline_id, **values))
