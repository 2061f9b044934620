"""Paid answers, stored under the hash of their request, and the requests that are being asked right now."""

from collections.abc import Mapping

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)


def ask(tx: Transaction, lease_id: int, hashes: list[str]) -> set[str]:
    """Announce these requests, and learn which of them somebody else has announced.

    Look for stored answers after this, not before: whoever asked has stored the answer by the time they withdraw.
    """
    return set(tx.column(sql("ask"), lease_id=lease_id, hashes=as_json(hashes)))


def withdraw(tx: Transaction, lease_ids: list[int], hashes: list[str]) -> None:
    """For requests that were left unanswered. The rest are withdrawn when their lease ends."""
    if hashes:
        tx.run(sql("withdraw"), lease_ids=lease_ids, hashes=as_json(hashes))


def stored(tx: Transaction, hashes: list[str]) -> dict[str, str]:
    return dict(tx.tuples(sql("stored"), hashes=as_json(hashes)))


def stored_since_marked(tx: Transaction, pipeline_id: int, grains_by_hash: Mapping[str, str]) -> dict[str, str]:
    if not grains_by_hash:
        return {}
    return dict(tx.tuples(sql("stored_since_marked"), id=pipeline_id, grains=as_json(grains_by_hash)))


def store(tx: Transaction, pipeline: str, answers: Mapping[str, str]) -> None:
    if answers:
        tx.run(sql("store"), pipeline=pipeline, answers=as_json(answers))
