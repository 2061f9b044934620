"""Reads CSV as people save it: with any usual separator, perhaps under a title, and with empty rows and columns."""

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
_NUMERIC = re.compile(r"[-+]?\d[\d.,:/ -]*")

Rows = list[tuple[int, list[str]]]


def delimited(path: Path, encoding: str) -> Sheet:
    """Detect the file's separator and header from a sample, and return a sheet that reads the rows below."""
    with path.open(encoding=encoding, newline="") as file:
        sample = file.read(_SAMPLE_CHARACTERS).removeprefix("\ufeff")
    if "\0" in sample:
        raise UnicodeError
    # Excel names the separator in a first line such as `sep=;`.
    named = re.match(r'"?sep=(.)"?\s', sample, re.IGNORECASE)
    separators, skipped_rows = (named[1], 1) if named else (_SEPARATORS, 0)
    rows_by_separator = {candidate: _rows(sample, candidate)[skipped_rows:] for candidate in separators}
    separator = max(
        separators, key=lambda candidate: (_separator_score(rows_by_separator[candidate]), candidate == ",")
    )
    if not (rows := rows_by_separator[separator]):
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
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row)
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
                # If a quote is never closed, pyarrow silently reads the rest of the file as one value.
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
    """The sample's rows that are not empty, each with the line on which it ends."""
    reader, rows = csv.reader(io.StringIO(sample, newline=""), delimiter=separator), []
    with suppress(csv.Error):
        for row in reader:
            if any(map(str.strip, row)):
                rows.append((reader.line_num, row))
    return rows[:-1] if len(sample) >= _SAMPLE_CHARACTERS - 1 and len(rows) > 1 else rows


def _commonest_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of values in a row, and how many rows have that number."""
    return max(Counter(len(row) for _, row in rows).items(), key=lambda item: item[::-1], default=(0, 0))


def _separator_score(rows: Rows) -> float:
    """The share of rows that split into the same number of values, or 0 if most rows do not split."""
    width, alike = _commonest_width(rows)
    return alike / len(rows) if width > 1 else 0


def _header(rows: Rows) -> tuple[int, list[str]]:
    """Find the header, which is the first row that names most columns. The rows above it are a title."""
    width = _commonest_width(rows)[0]
    used = len({n for _, row in rows if len(row) == width for n, cell in enumerate(row) if cell.strip()})
    for line, row in rows:
        cells = [cell.strip() for cell in row if cell.strip()]
        # pandas and pivot tables write no heading above the column of row labels.
        if len(row) == width > 1 and not row[0].strip() and len(cells) == width - 1:
            return line, row
        numeric_cells = sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells)
        is_most = 2 * len(cells) > used and len(cells) > 1 and not numeric_cells
        if is_most or len(cells) >= used:
            # A heading may be a year, but a row that starts with a number is data.
            if _NUMERIC.fullmatch(cells[0]):
                raise RowmillError(
                    f"line {line} looks like data; the first row should name the columns, one for each value"
                )
            return line, row
    raise RowmillError("no row names its columns; put their names in the first row")


def _unpadded(batch: Any) -> Any:
    """Remove the space that some files have after each separator."""
    columns = [compute.utf8_ltrim(column, " ") for column in batch.columns]
    return pa.record_batch(
        [compute.if_else(compute.equal(column, ""), None, column) for column in columns], batch.schema
    )


def _without_empty_rows(batch: Any) -> Any:
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(compute.or_, map(compute.is_valid, batch.columns)))
