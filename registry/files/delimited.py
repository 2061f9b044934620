"""CSV as people save it: with any usual separator, perhaps under a title, and with empty rows and columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from registry.errors import RowmillError, counted
from registry.files.sheets import Sheet

_SEPARATORS = "\t;,|"
_SAMPLE_CHARACTERS = 120_000
_BLOCK_BYTES = 4 << 20
_FIGURE = re.compile(r"[-+]?\d[\d.,:/ -]*")

Rows = list[tuple[int, list[str]]]


def delimited(path: Path, encoding: str) -> Sheet:
    with path.open(encoding=encoding, newline="") as file:
        sample = file.read(_SAMPLE_CHARACTERS).removeprefix("\ufeff")
    if "\0" in sample:
        raise UnicodeError
    # Excel's own way to name the separator.
    named = re.match(r'"?sep=(.)"?\s', sample, re.IGNORECASE)
    readings = {each: _rows(sample, each)[bool(named) :] for each in (named[1] if named else _SEPARATORS)}
    separator = max(readings, key=lambda each: (_fit(readings[each]), each == ","))
    if not (rows := readings[separator]):
        raise RowmillError("it is empty")
    last_line, header = _header(rows)
    fields, ragged = [f"f{n}" for n in range(len(header))], list[Any]()

    is_padded = len(header) > 1 and all(heading.startswith(" ") for heading in header[1:])

    title = [row for line, row in rows if line < last_line]
    if is_padded and [len(row) for row in title] == [1]:
        raise RowmillError(
            f"line 1 is either a title, or the name of one column whose texts hold {separator!r}; remove it,"
            f" or put the texts in quotes"
        )

    def on_ragged_row(row: Any) -> str:
        ragged.extend([row] * bool(row.text.strip(f' \t"{separator}')))
        return "error" if ragged else "skip"

    def batches() -> Iterator[tuple[Any, float]]:
        last = None
        with pa.OSFile(str(path)) as file:
            try:
                for batch in arrow_csv.open_csv(
                    file,
                    arrow_csv.ReadOptions(
                        skip_rows=last_line,
                        column_names=fields,
                        encoding=encoding,
                        block_size=_BLOCK_BYTES,
                        use_threads=False,
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
                    ),
                    arrow_csv.ConvertOptions(
                        column_types=dict.fromkeys(fields, pa.string()), null_values=[""], strings_can_be_null=True
                    ),
                ):
                    last = batch.columns[-1][-1].as_py() if len(batch) else last
                    yield _without_empty_rows(_unpadded(batch) if is_padded else batch), file.tell() / file.size()
                # pyarrow takes the rest of the file for such a value.
                if (
                    "\n" in (last or "")
                    and b'"' not in file.read_at(64, max(0, file.size() - 64)).rstrip(b"\0\r\n")[-1:]
                ):
                    raise RowmillError(f"a quote is never closed; it opens at {last!r:.60}")
            except pa.ArrowInvalid as error:
                if ragged:
                    row = ragged[0]
                    raise RowmillError(
                        f"row {row.number:,} has {counted(row.actual_columns, 'value')}, and the header {len(header)}:"
                        f" {row.text!r:.80}"
                    ) from None
                if "straddl" in str(error):
                    raise RowmillError(
                        f"a row is longer than {_BLOCK_BYTES >> 20} MB, or a quote is never closed"
                    ) from None
                if len(rows) > 1 and rows[-1][1] is not header:
                    raise UnicodeError if "UTF8" in str(error) else error from None

    return Sheet(header, ["any"] * len(header), batches, separator == ";", [" ".join(row).strip() for row in title])


def _rows(sample: str, separator: str) -> Rows:
    """Those that are not empty, each with the line that it ends on."""
    reader, rows = csv.reader(io.StringIO(sample, newline=""), delimiter=separator), []
    with suppress(csv.Error):
        for row in reader:
            rows += [(reader.line_num, row)] * any(map(str.strip, row))
    return rows[:-1] if len(sample) >= _SAMPLE_CHARACTERS - 1 and len(rows) > 1 else rows


def _width(rows: Rows) -> tuple[int, int]:
    """The commonest, and how many rows have it."""
    return max(Counter(len(row) for _, row in rows).items(), key=lambda item: item[::-1], default=(0, 0))


def _fit(rows: Rows) -> float:
    """A separator fits if it cuts most rows alike, and into several values."""
    width, alike = _width(rows)
    return alike / len(rows) if width > 1 else 0


def _header(rows: Rows) -> tuple[int, list[str]]:
    """The first row that names most columns. What stands above it is a title."""
    width = _width(rows)[0]
    used = len({n for _, row in rows if len(row) == width for n, cell in enumerate(row) if cell.strip()})
    for line, row in rows:
        cells = [cell.strip() for cell in row if cell.strip()]
        # As pandas and pivot tables write it, with no name over the rows' labels.
        if len(row) == width > 1 and not row[0].strip() and len(cells) == width - 1:
            return line, row
        figures = sum(bool(_FIGURE.fullmatch(cell)) for cell in cells)
        is_most = 2 * len(cells) > used and len(cells) > 1 and not figures
        if is_most or len(cells) >= used:
            # A heading may be a year, but a row that starts with a figure is data.
            if _FIGURE.fullmatch(cells[0]):
                raise RowmillError(
                    f"line {line} looks like data; the first row should name the columns, one for each value"
                )
            return line, row
    raise RowmillError("no row names its columns; put their names in the first row")


def _unpadded(batch: Any) -> Any:
    """For a file that has a space after each separator."""
    columns = [compute.utf8_ltrim(column, " ") for column in batch.columns]
    return pa.record_batch([compute.if_else(compute.equal(each, ""), None, each) for each in columns], batch.schema)


def _without_empty_rows(batch: Any) -> Any:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(compute.or_, map(compute.is_valid, batch.columns)))
