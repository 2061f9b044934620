"""Names of tables and columns. They are exact: no case is folded, and only a name with a dot needs quotes."""

import csv
from typing import NamedTuple, Self

from registry.db.statements import quoted

# PostgreSQL cuts longer names without an error, which could make two of them one.
MAX_NAME_BYTES = 63


def check_column_name(name: str) -> None:
    if not name or "\0" in name or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"{name!r} is not a name of 1 to {MAX_NAME_BYTES} bytes")


class TableName(NamedTuple):
    """A table's name, with its schema if one was given."""

    schema: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `table` or `schema.table`. Raises ValueError."""
        try:
            (parts,) = csv.reader([text], delimiter=".", strict=True)
        except (csv.Error, ValueError):
            parts = []
        if len(parts) not in (1, 2):
            raise ValueError(f"{text!r} should be table or schema.table")
        for part in parts:
            check_column_name(part)
            if part != part.strip() and '"' not in text:
                raise ValueError(f"{text!r} has a space around a name; if that is meant, put the name in double quotes")
        return cls(parts[0] if len(parts) == 2 else None, parts[-1])

    @property
    def sql(self) -> str:
        """The name, quoted for use in SQL."""
        return ".".join(quoted(part) for part in self if part)

    def __str__(self) -> str:
        return ".".join(
            quoted(part) if {".", '"'} & set(part) or part != part.strip() else part for part in self if part
        )
