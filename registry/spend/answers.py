"""Paid answers, stored under the hash of their request so that no answer is bought twice."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)


def stored(tx: Transaction, hashes: list[str]) -> dict[str, str]:
    """Return the stored answers of these requests, as JSON by hash."""
    return dict(tx.tuples(sql("stored"), hashes=as_json(hashes)))


def stored_since_marked(tx: Transaction, pipeline_id: int, grains_by_hash: Mapping[str, str]) -> dict[str, str]:
    """Return the answers that were stored after their claimed grain was marked.

    This is for marks that force a new answer. An answer that is newer than the mark is the one that it asked for.
    """
    if not grains_by_hash:
        return {}
    return dict(tx.tuples(sql("stored_since_marked"), id=pipeline_id, grains=as_json(grains_by_hash)))


def store(tx: Transaction, pipeline: str, answers: Mapping[str, str]) -> None:
    """Store answers, given as JSON by hash. An earlier answer to the same request is replaced."""
    if answers:
        tx.run(sql("store"), pipeline=pipeline, answers=as_json(answers))


def renew(tx: Transaction, hashes: bytes, *, before: datetime) -> int:
    """Record that answers from before this time are still in use, and return their number.

    `hashes` holds 16 bytes for each request's hash.
    """
    return tx.run(sql("renew"), hashes=hashes, before=before)


def spare_or_delete(
    tx: Transaction, hashes: bytes, *, before: datetime, refilling: list[str], has_read_all: bool, grace: timedelta
) -> int:
    """Delete expired answers, given as for `renew`, and return how many were deleted or spared.

    An answer is spared once, for `grace`, if its pipeline is in `refilling` or if some target could not be read.
    """
    statement = sql("spare_or_delete")
    return tx.run(statement, hashes=hashes, before=before, refilling=refilling, has_read_all=has_read_all, grace=grace)
