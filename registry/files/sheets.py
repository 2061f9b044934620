"""What the reader of each format takes, and what it gives: named columns of text, in batches."""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from registry.errors import RowmillError
from registry.files.compression import OnUnpacked
from registry.files.formats import FileOptions, Format

BATCH_ROWS = 20_000

# UTF-32 comes first, because one of its marks starts with one of UTF-16.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


@dataclass(frozen=True)
class Source:
    """A file that is not compressed, and all that is known of it before it is read."""

    path: Path
    format: Format
    options: FileOptions
    # The columns and types of the table that takes the rows, if that table exists.
    table: Mapping[str, str]
    # Returns a path for a temporary file, which lasts as long as the reader.
    new_path: Callable[[], Path]
    on_unpacked: OnUnpacked

    @property
    def encoding(self) -> str:
        """The encoding that the file declares with a byte-order mark, or else the one in the options."""
        with self.path.open("rb") as file:
            start = file.read(4)
        return next((name for name, mark in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), self.options.encoding)


@dataclass(frozen=True)
class Sheet:
    headings: Sequence[str]
    # For each column, its PostgreSQL type if the format states one. Otherwise a key of `notations.CANDIDATES`, which
    # says what may be inferred from the values.
    types: Sequence[str]
    # Yields each batch, with the share of the file that has been read. May raise ColumnsChanged.
    batches: Callable[[], Iterator[tuple[Any, float]]]
    uses_semicolons: bool = False
    # The rows above the header, and the totals and notes below the data. The footer is known after the last batch.
    title: Sequence[str] = ()
    footer: Sequence[str] = field(default_factory=list)
    # If the columns are only those of the first rows: reads the whole file, and returns a sheet with all of them.
    completed: Callable[[], "Sheet"] | None = None


class ColumnsChanged(Exception):
    """A later row has a column or a type that the first rows lack. Read `Sheet.completed` instead."""


class NoRows(RowmillError):
    """A file of JSON has no rows, and so no columns, and there is no table to take the columns from."""
