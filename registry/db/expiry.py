"""Deleting old rows in short transactions. The module that owns a table says which of its rows have expired."""

from datetime import timedelta

from registry.db.database import Transaction
from registry.db.statements import Statements

sql = Statements(__file__)

ROWS_AT_ONCE = 10_000


def delete_expired(tx: Transaction, table: str, time_column: str, age: timedelta, condition: str = "true") -> int:
    """Delete up to ROWS_AT_ONCE rows of a table in the schema rowmill, and return how many.

    `condition` is SQL that narrows the rows further. It may refer to the row as `old`.
    """
    return tx.run(sql("delete", table=table, time=time_column, condition=condition), age=age, rows=ROWS_AT_ONCE)
