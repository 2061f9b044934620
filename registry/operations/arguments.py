"""Arguments that several operations take. The command line and the API enforce the bounds given here."""

from datetime import date
from typing import Annotated

from msgspec import Struct

from registry.db.names import TableName
from registry.errors import BadUsage
from registry.values import Limits

PAGE, MAX_PAGE = 1000, 10_000
# The largest values of PostgreSQL's bigint and integer.
MAX_ID, MAX_GENERATION = 2**63 - 1, 2**31 - 1

Id = Annotated[int, Limits(ge=1, le=MAX_ID)]
Generation = Annotated[int, Limits(ge=1, le=MAX_GENERATION)]
PageSize = Annotated[int, Limits(ge=1, le=MAX_PAGE)]
Usd = Annotated[float, Limits(ge=0, le=10**9)]


def table_named(table: str) -> TableName:
    """Parse a table name that a user gave. Raises BadUsage."""
    try:
        return TableName.parse(table)
    except ValueError as error:
        raise BadUsage(str(error)) from None


class RowSelection(Struct, frozen=True):
    """The rows that a backfill or an estimate covers."""

    first_day: date | None = None
    last_day: date | None = None
    all: bool = False
    stale: bool = False
    force: bool = False
    limit: Annotated[int, Limits(ge=1, le=10**12)] | None = None

    def __post_init__(self) -> None:
        if (self.first_day is None) != (self.last_day is None):
            raise BadUsage("a window needs both its first day (--from) and its last (--to)")
        if self.all and (self.stale or self.first_day):
            raise BadUsage("--all means every row, so it takes no window and no --stale")

    def require_choice(self) -> None:
        if not (self.all or self.stale or self.first_day):
            raise BadUsage("say which rows: --from DAY --to DAY, --all or --stale")


NO_CHOICE = RowSelection()
