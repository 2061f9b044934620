"""Turns a file into CSV for COPY.

That takes one pass if the first rows settle the column types, and a second pass if later rows change them.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv

from registry.db.spool import Spool
from registry.errors import RowmillError
from registry.files import sheets
from registry.files.columns import Ambiguous, FileLayout, TypeInferrer
from registry.files.delimited import delimited
from registry.files.formats import FileOptions, format_of

# A sink is entered once for each pass, and yields a function that accepts rows as CSV. If the pass raises an error, the
# sink must discard the rows that it has accepted.
Sink = Callable[[FileLayout], AbstractContextManager[Callable[[Any], object]]]
# Called with the number of rows written, and the share of the file that has been read.
OnProgress = Callable[[int, float], None]


class FileReader:
    """Reads one file of any supported format. Its methods raise RowmillError, with the file's name in the message."""

    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        self._name, self.options = name, options
        format_ = format_of(name, options.format)
        with self._naming_file_in_errors():
            read = {"parquet": lambda path, _: sheets.parquet_file(path), "jsonl": sheets.json_lines}.get(
                format_, delimited
            )
            self._sheet = read(path, options.encoding)
            self.names, self.title = self._sheet.names, list(self._sheet.title)

    def keep_as_text(self, names: Collection[str]) -> None:
        types = ["text" if name in names else type_ for name, type_ in zip(self.names, self._sheet.types, strict=True)]
        self._sheet = replace(self._sheet, types=types)

    @contextmanager
    def _naming_file_in_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            advice = "save it as UTF-8, or name its encoding, as in --encoding cp1252"
            raise RowmillError(f"{self._name}: is not {self.options.encoding} text; {advice}") from None
        except (pa.ArrowException, OSError, LookupError) as error:
            raise RowmillError(f"{self._name}: {getattr(error, 'strerror', None) or error}") from None
        except RowmillError as error:
            raise (
                RowmillError(f"{self._name}: {error}") if type(error) in (RowmillError, Ambiguous) else error
            ) from None

    def copy_to(self, sink: Sink, progress: OnProgress, *, numbered: bool = False) -> int:
        """Send all rows to the sink, and return their number. With `numbered`, each row starts with its number."""

        def write_pass(layout: FileLayout, batches: Iterable[tuple[Any, float]]) -> int:
            rows = 0
            with sink(layout) as write:
                for batch, share in batches:
                    numbers = [pa.arange(rows + 1, rows + len(batch) + 1)] if numbered else []
                    write(_as_csv(numbers + layout.converted(batch)))
                    progress(rows := rows + len(batch), share)
            return rows

        def while_layout_holds(layout: FileLayout) -> Iterator[tuple[Any, float]]:
            for batch, share in rest:
                inferrer.observe(batch)
                if inferrer.layout() != layout:
                    raise Ambiguous
                yield batch, share

        with self._naming_file_in_errors():
            inferrer, rest = TypeInferrer(self._sheet, self.options), self._sheet.batches()
            if first := list(islice(rest, 1)):
                inferrer.observe(first[0][0])
            with suppress(Ambiguous):
                return write_pass(layout := inferrer.layout(), chain(first, while_layout_holds(layout)))
            for batch, share in rest:
                inferrer.observe(batch)
                progress(0, share)
            return write_pass(inferrer.layout(), self._sheet.batches())

    def spool(self, file: IO[bytes], progress: OnProgress = lambda *_: None) -> tuple[Spool, int]:
        """Write the rows to `file`. Returns the spool and the number of rows."""
        spools = []

        @contextmanager
        def sink(layout: FileLayout) -> Iterator[Callable[[Any], object]]:
            file.seek(0)
            file.truncate()
            spools.append(Spool(layout.types, file, "csv", layout.day_order))
            yield file.write

        rows = self.copy_to(sink, progress)
        return spools[-1], rows


def _as_csv(columns: list[Any]) -> memoryview:
    """Write CSV in which every text is quoted and NULL is empty, which is how COPY tells the two apart."""
    stream = pa.BufferOutputStream()
    csv.write_csv(
        pa.table(columns, names=list(map(str, range(len(columns))))), stream, csv.WriteOptions(include_header=False)
    )
    return memoryview(stream.getvalue())
