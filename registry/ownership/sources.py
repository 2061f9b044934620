"""The tables whose rows a derived table shows, and whether row-level security protects them."""

from collections.abc import Iterable

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)


class Sources(Struct, frozen=True):
    # The OIDs of the sources that exist, in the order given.
    tables: list[int]
    # The OIDs of the sources that have row-level security, including the tables behind views.
    protected: list[int]
    are_all_there: bool


def find(tx: Transaction, names: Iterable[tuple[str | None, str]]) -> Sources:
    """Look up sources by (schema, table). A table without a schema is looked for on the search path."""
    return tx.one(Sources, sql("find"), names=as_json([list(name) for name in names]))
