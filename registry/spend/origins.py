"""The link from a stored answer to the row that it was bought for, and the table `removed_rows`.

An answer's `origin` is 12 bytes: a hash of its row's grain, and then a hash of that row's inputs. It has no index,
because only erasure reads it. It is NULL for the first release's answers until their rows have been looked for,
and empty for an answer whose row is gone.

`removed_rows` says when a deleted row left its target, and which result it held. That result may have been bought for
another row.
"""

from datetime import timedelta

from registry.db.database import Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements

sql = Statements(__file__)


def row_hash(grain: str) -> str:
    """Return SQL for the first part of an origin."""
    return f'int8send(hashtextextended(({grain}) COLLATE "C", 0))'


def inputs_hash(input_hash: str) -> str:
    """Return SQL for the second part, given SQL for the row's `_input_hash` in hex. A trial's row has none."""
    return f"int4send(hashtext(coalesce({input_hash}, '')))"


def noting_removals(pipeline: str, is_deleted: str) -> str:
    """Return a statement that records the rows of a WITH query `c (grain, result_hash)` for which a condition holds."""
    return sql.script("note_removed", pipeline=pipeline, row_hash=row_hash("c.grain"), is_deleted=is_deleted)


def forget(tx: Transaction, pipeline: str, grain: str) -> None:
    tx.run(sql.script("forget", row_hash=row_hash("%(grain)s::text")), pipeline=pipeline, grain=grain)


def expire(tx: Transaction, age: timedelta) -> int:
    return delete_expired(tx, "removed_rows", "removed_at", age)
