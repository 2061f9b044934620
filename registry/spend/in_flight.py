"""The requests that some chunk is having answered right now, so that no other chunk pays for the same answer."""

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)


def announce(tx: Transaction, lease_id: int, hashes: list[str]) -> set[str]:
    """Announce these requests under a lease, and return those that are already announced.

    Look for stored answers after this call, not before. A chunk stores its answer before its announcement ends.
    """
    return set(tx.column(sql("announce"), lease_id=lease_id, hashes=as_json(hashes)))


def withdraw(tx: Transaction, lease_ids: list[int], hashes: list[str]) -> None:
    """Withdraw requests that were left unanswered. The others are withdrawn when their lease ends."""
    if hashes:
        tx.run(sql("withdraw"), lease_ids=lease_ids, hashes=as_json(hashes))
