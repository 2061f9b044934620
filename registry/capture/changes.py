"""The table `changes`: the log of the writes that each pipeline has not processed yet.

Triggers append to the log through a view for each function (see `functions`). Every other write is defined here. A
statement that consumes the log does so with the piece `taken_changes`.
"""

from collections.abc import Mapping

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)


def purge(tx: Transaction, pipeline_id: int) -> None:
    """Empty a pipeline's log."""
    tx.run(sql("purge"), id=pipeline_id)


def log_unknown(tx: Transaction, pipeline_id: int) -> None:
    """Log that the first input may have changed in a way that no trigger saw."""
    tx.run(sql("log_unknown"), id=pipeline_id)


def drop_repeats(tx: Transaction, pipeline_id: int) -> None:
    """Of the changes that have the same images, keep only the oldest."""
    tx.run(sql("drop_repeats"), id=pipeline_id)


def rename_labels(tx: Transaction, pipeline_id: int, column: str, renames: Mapping[str, str], among: str) -> None:
    """Rename an enum's labels in one logged column, in the changes that meet the SQL condition `among`."""
    for image in ("before", "after"):
        tx.run(sql("rename_labels", image=image, among=among), id=pipeline_id, name=column, renames=as_json(renames))
