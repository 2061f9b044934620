"""Rows from a file or another database, on their way into a table."""

from dataclasses import dataclass
from typing import IO


@dataclass(frozen=True)
class Spool:
    """Rows in a temporary file, in a format that COPY reads. No snapshot has to stay open while they are fetched."""

    # Maps each column's name to its PostgreSQL type.
    columns: dict[str, str]
    file: IO[bytes]
    format: str = "text"
    day_order: str = "mdy"
