"""Chooses how many rows of Parquet to read at a time, and refuses a file that expands too far.

The sizes that a file states are no guide alone: they count each text of a dictionary once, and a run of equal values in
a list takes only a few bytes.
"""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyarrow import compute

from registry.errors import RowmillError
from registry.files.compression import check_expansion
from registry.files.sheets import BATCH_ROWS

_BATCH_BYTES = 16 << 20
_MAX_NESTED_ROW_BYTES = 64 << 20
_VALUE_BYTES = 8

# Opens the file with some options of ParquetFile.
Opener = Callable[..., Any]


def batch_rows(opened: Opener, file_bytes: int) -> int:
    """The number of rows that take about `_BATCH_BYTES` of memory."""
    with opened() as file:
        groups, leaves = list(map(file.metadata.row_group, range(file.num_row_groups))), list(file.schema)
        in_lists = [n for n, leaf in enumerate(leaves) if leaf.max_repetition_level]
        texts = {n: leaf.path for n, leaf in enumerate(leaves) if leaf.physical_type == "BYTE_ARRAY"}
    size, fewest = sum(group.total_byte_size for group in groups), BATCH_ROWS
    check_expansion(file_bytes, size)
    with opened(read_dictionary=list(texts.values())) as file:
        for number, group in enumerate(groups):
            values = sum(group.column(n).num_values for n in in_lists)
            check_expansion(file_bytes, values)
            row_bytes = (group.total_byte_size + _VALUE_BYTES * values) // max(group.num_rows, 1)
            rows = _rows_of(row_bytes)
            for n in (n for n in texts if any("DICTIONARY" in name for name in group.column(n).encodings)):
                if n in in_lists:
                    most = max(_text_bytes(_leaves(file, number, n, rows)), default=0)
                    check_expansion(file_bytes, most)
                    row_bytes += most // max(min(rows, group.num_rows), 1)
                elif (first := next(_leaves(file, number, n, 1), None)) is not None:
                    # A row group's first value comes with the whole dictionary of its column.
                    row_bytes += compute.max(compute.binary_length(first.dictionary)).as_py() or 0
            fewest = min(fewest, _rows_of(row_bytes))
    return fewest


def _rows_of(row_bytes: int) -> int:
    return max(1, min(BATCH_ROWS, _BATCH_BYTES // max(row_bytes, 1)))


def _leaves(file: Any, group: int, column: int, rows: int) -> Iterator[Any]:
    """Yield the texts of one stored column, some rows at a time, as indices into a dictionary."""
    for batch in file.reader.iter_batches(rows, [group], column_indices=[column], use_threads=False):
        array = batch.column(0)
        while not pa.types.is_dictionary(array.type):
            if isinstance(array, pa.ExtensionArray):
                array = array.storage
            elif pa.types.is_nested(array.type):
                array = array.field(0) if pa.types.is_struct(array.type) else array.values
            else:
                return
        yield array


def _text_bytes(batches: Iterator[Any]) -> Iterator[int]:
    """Yield the bytes that each batch of texts takes without its dictionary."""
    entries = 0
    for texts in batches:
        yield compute.sum(compute.binary_length(texts.dictionary).take(texts.indices)).as_py() or 0
        if 0 < entries < len(texts.dictionary):
            # The writer gave up the dictionary here, so the stated size counts all further texts.
            return
        entries = len(texts.dictionary)


def slices(batch: Any) -> Iterator[Any]:
    """Split a batch whose lists are far longer than those of the average row, since each item becomes an object."""
    size = sum(column.nbytes for column in batch.columns if pa.types.is_nested(column.type))
    if size > 2 * _BATCH_BYTES and len(batch) > 1:
        yield from slices(batch[: len(batch) // 2])
        yield from slices(batch[len(batch) // 2 :])
    elif size > _MAX_NESTED_ROW_BYTES:
        raise RowmillError(f"the lists and structs of one row take more than {_MAX_NESTED_ROW_BYTES >> 20} MB")
    else:
        yield batch
