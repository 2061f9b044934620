"""The table `vectors`: paid vectors that are in no target.

A target is its own store of answers. A vector comes here only while it cannot be written, or once its passage has
left the target, so that a truncate and reload, an undone edit and a rollback cost no call.
"""

from collections.abc import Iterable
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

from registry.db.binary import RealArray, RealArrayDumper
from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements

sql = Statements(__file__)


class BoughtVector(NamedTuple):
    passage_hash: str
    grain: str | None
    vector: bytes


def passage_hash(text: str) -> str:
    """Return the hash under which a text's vectors are found, here and in a target."""
    return sha256(text.encode()).hexdigest()[:32]


def keep(tx: Transaction, pipeline: str, model_digest: str, vectors: Iterable[BoughtVector]) -> None:
    """Store vectors, in place of any earlier ones of the same passages."""
    # They are inserted in the order of their hashes, so that two workers cannot deadlock.
    rows = [
        {"hash": hash_, "model": model_digest, "pipeline": pipeline, "grain": grain, "vector": RealArray(vector)}
        for hash_, grain, vector in sorted(vectors, key=lambda bought: bought.passage_hash)
    ]
    if rows:
        cursor = tx.connection.cursor()
        cursor.adapters.register_dumper(RealArray, RealArrayDumper)
        cursor.executemany(sql("keep"), rows)


def forget(tx: Transaction, pipeline: str, model_digest: str, hashes: str) -> None:
    """Delete the vectors that a target now holds. `hashes` is a JSON array."""
    tx.run(sql("forget"), pipeline=pipeline, model=model_digest, hashes=hashes)


def count(tx: Transaction, pipeline: str) -> int:
    return int(tx.value(sql("count"), pipeline=pipeline))


def purge(tx: Transaction, pipeline: str) -> int:
    return tx.run(sql("purge"), pipeline=pipeline)


def erase(tx: Transaction, pipeline: str, grains: list[str], *, also_others: bool) -> int:
    """Delete the vectors of these grains, and those of no known row that nothing waits for. Returns how many.

    `also_others` adds those of all other grains that nothing waits for.
    """
    return tx.run(sql("erase"), pipeline=pipeline, grains=grains, also_others=also_others)


def expire(tx: Transaction, age: timedelta) -> int:
    """Delete some of the old vectors that no unfinished row waits for, and return how many."""
    return delete_expired(tx, "vectors", "kept_at", age, sql.script("is_unneeded"))
