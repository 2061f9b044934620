"""The tables whose rows a derived table shows, and whether row-level security protects them."""

from collections.abc import Iterable

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json

sql = Statements(__file__)


class Sources(Struct, frozen=True):
    # The OIDs of those that exist, in the order given.
    tables: list[int]
    # Those that have row-level security, among them and among the tables that their views read.
    protected: list[int]
    are_all_there: bool


def find(tx: Transaction, names: Iterable[tuple[str | None, str]]) -> Sources:
    """Each name is a schema and a table. One without a schema is looked for on the search path."""
    return tx.one(Sources, sql("find"), names=as_json([list(name) for name in names]))
