"""Recognizing a restored copy of an installation, and holding what came with it until an operator resumes that.

A copy is *new* while `rowmill.home` still describes the original's database. Beat does nothing in a new copy. The
first process that finds one separates it from the original, after which each pipeline's `is_restored` holds it.

Any write can be the first in a new copy, so the owners of the other tables depend on this module. That is why the
separation changes their tables itself.
"""

import logging

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.errors import RowmillError

sql = Statements(__file__)
log = logging.getLogger(__name__)

# The tables that `_separate` changes. A restore adds a table's primary key only after its rows.
_CHANGED_TABLES = [
    "home",
    "installation",
    "pipelines",
    "batches",
    "trials",
    "processes",
    "cursors",
    "audit",
    "datasets",
]


def is_new(tx: Transaction) -> bool:
    return bool(tx.value("SELECT rowmill.is_new_copy()"))


def separate_if_possible(tx: Transaction) -> str | None:
    """Separate a new copy from its original. Returns the reason if that has to wait."""
    return _separate_unless_blocked(tx, past_disabled_subscription=False)


def require_separate(tx: Transaction) -> None:
    """Separate a new copy before an operation writes to it. Raises RowmillError if that has to wait."""
    if obstacle := _separate_unless_blocked(tx, past_disabled_subscription=True):
        raise RowmillError(obstacle)


def find_obstacle(tx: Transaction, *, past_disabled_subscription: bool = False) -> str | None:
    """Return why a new copy cannot be separated yet, if there is a reason."""
    for name, is_enabled in tx.tuples(sql("subscriptions")):
        if is_enabled or not past_disabled_subscription:
            return (
                f"this database is a copy that the subscription {name} fills, and whatever Rowmill wrote here would"
                f" collide with it; when it has caught up, run DROP SUBSCRIPTION {name} and then `rowmill resume --all`"
            )
    if tx.value(sql("count_loaded"), tables=_CHANGED_TABLES) < len(_CHANGED_TABLES):
        return "this database is a copy whose restore has not finished; wait for it"
    if tx.value("SHOW transaction_read_only") == "on":
        return "this database is a restored copy, and is read-only"
    return None


def _separate_unless_blocked(tx: Transaction, *, past_disabled_subscription: bool) -> str | None:
    if not is_new(tx):
        return None
    if obstacle := find_obstacle(tx, past_disabled_subscription=past_disabled_subscription):
        return obstacle
    with tx.long_lock_timeout():
        tx.run("SELECT pg_advisory_xact_lock(hashtext('rowmill.copy'))")
        if is_new(tx):
            _separate(tx)
    return None


def _separate(tx: Transaction) -> None:
    _advance_sequences(tx)
    tx.script(sql.script("match_datasets"))
    held = tx.run(sql("hold_pipelines"))
    tx.script(sql.script("separate"))
    if held:
        tx.run(sql("audit"), pipelines=held)
        log.warning("restored copy held until `rowmill resume`", extra={"pipelines": held})


def _advance_sequences(tx: Transaction) -> None:
    """Move sequences past the copied ids. Logical replication leaves them at their start, so ids would collide."""
    for sequence, table, column in tx.tuples(sql("sequences")):
        tx.run(sql("advance_sequence", highest=f"SELECT max({column}) FROM {table}"), sequence=sequence)
    highest = "SELECT max(scan_through) FROM rowmill.pipelines"
    tx.run(sql("advance_sequence", highest=highest), sequence="rowmill.changes_id_seq")


def is_copy_of_first_release(tx: Transaction) -> bool:
    """Whether a schema at 0001, which has no `home`, has been copied here and has had no fleet since."""
    return bool(tx.value(sql("is_copy_of_first_release")))


def mark_as_new(tx: Transaction) -> None:
    """Make a copy of the first release count as new, although a migration has just written its `home`."""
    tx.run("UPDATE rowmill.home SET database_oid = 0")
