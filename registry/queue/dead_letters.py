"""The table `dead_letters`, which lists the grains that failed through their own fault."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from registry.db.database import Transaction
from registry.db.expiry import ROWS_AT_ONCE
from registry.db.statements import Statements, as_json, storable
from registry.queue import pending
from registry.queue.outcomes import Dead
from registry.state.pipelines import Pipeline

sql = Statements(__file__, uses=[pending.sql])

MAX_ERROR_CHARACTERS = 2000
MAX_RAW_ANSWER_CHARACTERS = 100_000
_EXPIRED_ERROR = "this error's text has expired; requeue the row to try it again"


class Filter(NamedTuple):
    """Chooses among a pipeline's dead letters with the SQL piece `matches_filter`. A field that is None matches all."""

    pipeline_id: int
    ids: list[int] | None = None
    stage: str | None = None
    scope: str | None = None
    path: str | None = None
    backfill_id: int | None = None
    search: str | None = None
    # The latest time of failure.
    as_of: datetime | None = None


def record(tx: Transaction, pipeline: Pipeline, failures: Sequence[Dead]) -> None:
    """Record claimed grains as dead letters, replacing any dead letters that they already have."""
    rows = [
        {
            "grain": dead.claim.grain,
            "stage": dead.stage,
            "backfill_id": dead.claim.backfill_id,
            "error": storable(dead.error, MAX_ERROR_CHARACTERS),
            "raw_answer": dead.raw_answer and storable(dead.raw_answer, MAX_RAW_ANSWER_CHARACTERS),
            "input_hash": dead.claim.input_hash,
            "result_hash": dead.result_hash,
            "attempts": dead.claim.attempts + 1,
        }
        for dead in failures
    ]
    if rows:
        tx.run(sql("record"), id=pipeline.id, generation=pipeline.generation, rows=as_json(rows))


def replace_failed_writes(tx: Transaction, pipeline: Pipeline, errors: Mapping[str, str], among: str) -> None:
    """Make `errors`, by grain, the only dead letters among those that meet the SQL condition `among`.

    This is for a transform that writes without claims, and so tries many grains again at every refresh.
    """
    tx.run(sql("forget_mended", among=among), id=pipeline.id, errors=as_json(errors))
    record_failed_writes(tx, pipeline, errors)


def record_failed_writes(tx: Transaction, pipeline: Pipeline, errors: Mapping[str, str]) -> None:
    """Record `errors`, by grain, as dead letters of grains that are not claimed."""
    tx.run(sql("record_failed_writes"), id=pipeline.id, generation=pipeline.generation, errors=as_json(errors))


def forget(tx: Transaction, pipeline_id: int, grains: Sequence[str]) -> None:
    """Delete the dead letters of grains that are now right in the target."""
    if grains:
        tx.run(sql("forget"), id=pipeline_id, grains=as_json(grains))


def requeue(tx: Transaction, chosen: Filter, *, mark: bool = True) -> int:
    """Have dead letters tried again, and return their number. Without `mark`, the caller must arrange the retry."""
    return tx.run(sql("requeue_and_mark" if mark else "requeue"), **chosen._asdict())


def discard(tx: Transaction, chosen: Filter) -> int:
    """Hide dead letters, and return their number. Their rows stay, so that the grains are not paid for again."""
    return tx.run(sql("discard"), **chosen._asdict())


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Delete all of a pipeline's dead letters."""
    tx.run(sql("purge"), id=pipeline_id)


def expire_texts(tx: Transaction, age: timedelta) -> int:
    """Blank the errors and answers of old dead letters, since both may quote a row. Returns how many."""
    return tx.run(sql("expire_texts"), age=age, error=_EXPIRED_ERROR, rows=ROWS_AT_ONCE)
