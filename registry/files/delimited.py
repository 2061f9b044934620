"""Reads CSV and TSV as people save them, with empty rows and columns, spaces after separators, and a footer."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyarrow import compute, csv

from registry.errors import RowmillError, counted
from registry.files import formulas
from registry.files.dialects import Dialect, dialect_of
from registry.files.margins import TAIL_ROWS, filled
from registry.files.quotes import MAX_ROW_BYTES, ROW_TOO_LONG
from registry.files.sheets import Sheet, Source
from registry.files.totals import checked_footer_length


def read(source: Source) -> Sheet:
    dialect, footer = dialect_of(source), list[str]()
    headings = dialect.top.headings
    is_padded = len(headings) > 1 and all(heading.startswith(" ") for heading in headings[1:])

    def column(position: int) -> Iterator[str]:
        for batch, _ in _parsed(source, dialect):
            source.on_unpacked(0)
            yield from batch.column(position).drop_null().to_pylist()

    def batches() -> Iterator[tuple[Any, float]]:
        # The last two batches are held back, because the last one alone may be too short to show what is a footer.
        held: list[tuple[Any, float]] = []
        for batch, share in _parsed(source, dialect) if dialect.has_data else ():
            if len(batch := _without_empty_rows(_unpadded(batch) if is_padded else batch)):
                if len(held) == 2:
                    yield held.pop(0)
                if not source.options.keep_apostrophes:
                    batch = pa.record_batch(list(map(_without_apostrophes, batch.columns)), batch.schema)
                held.append((batch, share))
        if held:
            last = pa.concat_batches([batch for batch, _ in held])
            tail = [[cell or "" for cell in row.values()] for row in last[-TAIL_ROWS:].to_pylist()]
            length = 0 if source.options.keep_footer else checked_footer_length(tail, column)
            footer[:] = [" ".join(filled(row)) for row in tail[len(tail) - length :]]
            yield last[: len(last) - length], 1

    return Sheet(headings, ["any"] * len(headings), batches, dialect.separator == ";", dialect.top.title, footer)


def _parsed(source: Source, dialect: Dialect) -> Iterator[tuple[Any, float]]:
    fields, ragged = [f"f{n}" for n in range(len(dialect.top.headings))], list[Any]()

    def on_ragged_row(row: Any) -> str:
        if row.text.strip(f' \t"{dialect.separator}'):
            ragged.append(row)
        return "error" if ragged else "skip"

    reading = csv.ReadOptions(
        skip_rows=dialect.top.lines,
        column_names=fields,
        encoding=source.encoding,
        block_size=MAX_ROW_BYTES,
        use_threads=False,
    )
    parsing = csv.ParseOptions(
        delimiter=dialect.separator,
        quote_char='"' if dialect.has_quotes else False,
        newlines_in_values=True,
        invalid_row_handler=on_ragged_row,
    )
    converting = csv.ConvertOptions(
        column_types=dict.fromkeys(fields, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        # Python writes "" for an empty row of one column.
        quoted_strings_can_be_null=dialect.quotes_everything or len(fields) == 1,
    )
    with pa.OSFile(str(source.path)) as file:
        try:
            for batch in csv.open_csv(file, reading, parsing, converting):
                yield batch, file.tell() / file.size()
        except pa.ArrowInvalid as error:
            raise _explained(error, ragged, len(fields)) from None


def _explained(error: Exception, ragged: list[Any], width: int) -> Exception:
    if ragged:
        row = ragged[0]
        return RowmillError(
            f"row {row.number:,} has {counted(row.actual_columns, 'value')}, and the header {width}: {row.text!r:.80}"
        )
    if "straddl" in str(error):
        return RowmillError(ROW_TOO_LONG)
    return UnicodeError() if "UTF8" in str(error) else error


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


def _without_apostrophes(column: Any) -> Any:
    """Remove the apostrophes that an export puts before a text which looks like a formula."""
    if not compute.any(compute.starts_with(column, "'")).as_py():
        return column
    matches = partial(compute.match_substring_regex, column)
    is_protected = compute.and_not(matches(formulas.HAS_APOSTROPHE), matches(formulas.NUMBER))
    without_one = compute.utf8_slice_codeunits(column, 1)
    without_two = compute.if_else(compute.starts_with(column, "''"), compute.utf8_slice_codeunits(column, 2), column)
    restored = compute.if_else(matches(formulas.CLOSING_APOSTROPHE), without_two, without_one)
    return compute.if_else(is_protected, restored, column)
