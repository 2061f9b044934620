"""Works out how a CSV or TSV file is written: its separator, its header and its quotes."""

import csv
import io
import re
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from registry.errors import RowmillError
from registry.files import quotes
from registry.files.margins import Row, Top, commonest_width, filled, find_top, is_above_numbers, names_columns_of
from registry.files.sheets import Source

_SEPARATORS = "\t;,|"
# Stands for the separator of a file with one column, whose values may hold any of the others.
_NO_SEPARATOR = "\x1f"
_SAMPLE_CHARACTERS = 120_000


class Dialect(NamedTuple):
    separator: str
    has_quotes: bool
    top: Top
    # A program that quotes every heading quotes every text, and writes "" for a missing value.
    quotes_everything: bool
    has_data: bool


def dialect_of(source: Source) -> Dialect:
    options = source.options
    with source.path.open(encoding=source.encoding, newline="") as file:
        sample = file.read(_SAMPLE_CHARACTERS).removeprefix("\ufeff")
    if "\0" in sample:
        raise RowmillError(
            "it has NUL bytes, which no text in PostgreSQL may hold; if it is UTF-16 without a byte-order mark, add"
            " --encoding utf-16-le, and if it is not CSV, give its format"
        )
    lines = list(io.StringIO(sample, newline=""))
    # Excel names the separator in a first line such as `sep=;`.
    named = re.match(r'"?sep=(.)"?\s', sample, re.IGNORECASE)
    hint_lines = 1 if named else 0

    def rows_by(separator: str) -> list[Row]:
        rows = _rows(lines, separator, has_quotes=options.quotes is not False)[hint_lines:]
        return rows if _is_whole(sample) or len(rows) < 2 else rows[:-1]

    separator = _given_separator(options.separator) or (named[1] if named else None)
    if separator and not _can_separate(separator):
        raise RowmillError(f"its first line names {separator!r} as the separator; name another with --separator")
    if separator is None:
        separator = _separator({candidate: rows_by(candidate) for candidate in _SEPARATORS}, source)
    rows = rows_by(separator)
    top = find_top(rows, source, hint_lines)
    # Without a header, the first row shows how the file is quoted.
    header = lines[top.lines - 1 if options.header else top.lines].strip()
    has_quotes = options.quotes
    if has_quotes is None:
        is_header_quoted = options.header and header.startswith('"')
        has_quotes = separator != "\t" or is_header_quoted or quotes.tabs_have_quotes(source, top)
    if has_quotes:
        quotes.check(source, separator, top)
    return Dialect(
        separator,
        has_quotes,
        top,
        quotes_everything=header.startswith('"') and header.endswith('"'),
        has_data=rows[-1].line > top.lines or not _is_whole(sample),
    )


def _is_whole(sample: str) -> bool:
    return len(sample) < _SAMPLE_CHARACTERS - 1


def _given_separator(given: str | None) -> str | None:
    if given is None:
        return None
    separator = "\t" if given.lower() in ("tab", r"\t") else given
    if not _can_separate(separator):
        raise RowmillError(f"--separator should be one ASCII character or `tab`, not {given!r:.20}")
    return separator


def _can_separate(separator: str) -> bool:
    return len(separator) == 1 and separator.isascii() and separator not in '"\r\n\0'


def _rows(lines: list[str], separator: str, *, has_quotes: bool) -> list[Row]:
    reader = csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append(Row(reader.line_num, cells))
    return rows


def _separator(rows_by_separator: dict[str, list[Row]], source: Source) -> str:
    """The separator that splits the most rows into the same number of values."""
    options, usual = source.options, "\t" if source.format == "tsv" else ","
    below = {
        separator: [row for row in rows if row.line > (options.skip_rows or 0)]
        for separator, rows in rows_by_separator.items()
    }

    def score(separator: str) -> float:
        width, alike = commonest_width(below[separator])
        return alike / len(below[separator]) if width > 1 else 0

    best = max(_SEPARATORS, key=lambda separator: (score(separator), separator == usual))
    rows = below[best]
    if not rows or len(rows[0].cells) > 1:
        return best
    if options.skip_rows is not None or not options.header or names_columns_of(source.table, rows[0].cells):
        return _NO_SEPARATOR if best != "\t" else best
    return _NO_SEPARATOR if score(best) and _is_one_column(rows, best, source) else best


def _is_one_column(rows: list[Row], separator: str, source: Source) -> bool:
    """Whether a first row that the separator does not split is the name of the only column, rather than a title."""
    width = commonest_width(rows)[0]
    start = next(position for position, row in enumerate(rows) if len(row.cells) == width)
    header, data = rows[start], [row.cells for row in rows[start + 1 :] if len(row.cells) == width]
    headings = filled(header.cells)
    # Python on Windows often writes an empty line after every row.
    is_double_spaced = len(rows) > 2 and all(below.line - above.line > 1 for above, below in pairwise(rows))
    is_set_apart = header.line - rows[0].line > start and not is_double_spaced
    if is_set_apart or names_columns_of(source.table, headings) or is_above_numbers(header.cells, data):
        return False
    if {*headings} & {cell.strip() for cells in data for cell in cells}:
        return True
    raise RowmillError(
        f"line {rows[0].line} is either a title, or the name of one column whose texts hold {separator!r}; add"
        f" --skip-rows {header.line - 1} if it is a title, or --skip-rows {rows[0].line - 1} if it names the column"
    )
