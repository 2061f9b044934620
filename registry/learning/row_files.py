"""Reading the rows that a worker has written for a task, and writing the columns that a task adds to them."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import msgspec
import numpy as np

from registry.learning.tasks import RowFiles
from registry.learning.values import Columns

# COPY's binary format has a header of this size. Each row is a count of fields, and each field a length and a value.
_HEADER_BYTES = 19
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_BYTES_AT_ONCE = 32 << 20


def batches(files: RowFiles) -> Iterator[tuple[int, Columns]]:
    """Yield the position of each batch's first row with the batch, whose size does not grow with the rows."""
    size = sum(Path(f"{files.path}.{part}").stat().st_size for part in ("numbers", "texts"))
    return _read(files, max(1, min(20_000, _BYTES_AT_ONCE * files.rows // (size or 1))))


def whole(files: RowFiles) -> Columns:
    ((_, columns),) = _read(files, files.rows)
    return columns


def _read(files: RowFiles, rows: int) -> Iterator[tuple[int, Columns]]:
    layout = np.dtype([("count", ">i2"), ("fields", [("length", ">i4"), ("value", ">f8")], (len(files.numbers),))])
    decode = msgspec.json.Decoder(tuple[str | None, ...]).decode
    with Path(f"{files.path}.numbers").open("rb") as numbers, Path(f"{files.path}.texts").open("rb") as texts:
        numbers.seek(_HEADER_BYTES)
        for start in range(0, files.rows, rows):
            count, columns = min(rows, files.rows - start), Columns()
            if files.numbers:
                stored = np.fromfile(numbers, layout, count)["fields"]["value"]
                columns.update(zip(files.numbers, stored.T.astype(np.float64, "C"), strict=True))
                del stored
            if files.texts:
                lines = list(map(decode, islice(texts, count)))
                columns.update({name: [line[n] for line in lines] for n, name in enumerate(files.texts)})
                del lines
            yield start, columns


def write_columns(file: IO[str], start: int, columns: Iterable[Iterable[object]]) -> None:
    """Write the rows that begin at the position `start` in COPY's text format, each after its number."""
    fields = [map(_field, column) for column in columns]
    for number, row in enumerate(zip(*fields, strict=True), start + 1):
        file.write(f"{number}\t" + "\t".join(row) + "\n")


def _field(value: object) -> str:
    if value is None:
        return r"\N"
    return value.translate(_ESCAPES) if isinstance(value, str) else str(value)
