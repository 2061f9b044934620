"""Turns a file into CSV for COPY.

That takes one pass if the first rows settle the column types, and a second pass if later rows change them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from importlib import import_module
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
from pyarrow import csv

from registry.db.spool import Spool
from registry.errors import RowmillError
from registry.files import compression
from registry.files.columns import Ambiguous, FileLayout, TypeInferrer
from registry.files.formats import FileOptions, Format, format_of, suffix_of
from registry.files.headings import column_names, plain_name
from registry.files.sheets import ColumnsChanged, NoRows, Sheet, Source
from registry.subprocesses.temporary import temporary_folder

# For each format, the module whose function `read` turns a Source into a Sheet.
_READERS: dict[Format, str] = {
    "csv": "delimited",
    "tsv": "delimited",
    "json": "json_records",
    "jsonl": "json_records",
    "parquet": "parquet_reading",
    "xlsx": "workbook_reading",
}

# A sink is entered once for each pass, and yields a function that accepts rows as CSV. If the pass raises an error, the
# sink must discard the rows that it has accepted.
Sink = Callable[[FileLayout], AbstractContextManager[Callable[[Any], object]]]
# Called with the number of rows written, and the share of the file that has been read.
OnProgress = Callable[[int, float], None]


class FileReader(ExitStack):
    """Reads one file of any supported format. Its methods raise RowmillError, with the file's name in the message.

    Leaving its `with` block deletes its temporary files. `table` has the columns and types of the table that takes the
    rows, if that table exists.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        options: FileOptions,
        table: Mapping[str, str] | None = None,
        on_unpacked: compression.OnUnpacked = lambda _: None,
    ) -> None:
        super().__init__()
        self._name, self.options, self._table = name, options, table or {}
        self._encoding, self._numbers = options.encoding, count()
        format_ = None if suffix_of(name) == ".zip" else format_of(name, options.format)
        try:
            with self._naming_file_in_errors():
                if format_ is None:
                    member, path = compression.only_member(path, self._new_path(), on_unpacked)
                    format_ = format_of(member, options.format)
                if options.sheet is not None and format_ != "xlsx":
                    raise RowmillError("it is not a workbook, so --sheet does not apply")
                path = compression.unpacked(path, self._new_path, on_unpacked)
                source = Source(path, format_, options, self._table, self._new_path, on_unpacked)
                self._encoding = source.encoding
                self._use(import_module(f"{__package__}.{_READERS[format_]}").read(source))
        except BaseException:
            self.close()
            raise

    @cached_property
    def _folder(self) -> Path:
        return self.enter_context(temporary_folder())

    def _new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def _use(self, sheet: Sheet) -> None:
        self._sheet, self.names = sheet, column_names(sheet.headings, self._table)

    @property
    def title(self) -> list[str]:
        """The rows above the header, which are left out."""
        return list(self._sheet.title)

    @property
    def footer(self) -> list[str]:
        """The totals and notes below the data, which are left out. They are known once the rows have been read."""
        return list(self._sheet.footer)

    @property
    def repeated_headings(self) -> dict[str, str]:
        """Maps the name of each column that shares its plain name with another to its heading."""
        counts = Counter(map(plain_name, self._sheet.headings))
        pairs = zip(self.names, self._sheet.headings, strict=True)
        return {name: heading for name, heading in pairs if heading.strip() and counts[plain_name(heading)] > 1}

    def find_all_columns(self) -> None:
        """Make `names` complete. Until the rows are read, it may lack a field of JSON that first appears late."""
        if self._sheet.completed:
            with self._naming_file_in_errors():
                self._use(self._sheet.completed())

    @contextmanager
    def _naming_file_in_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            advice = "save it as UTF-8, or name its encoding, as in --encoding cp1252"
            raise RowmillError(f"{self._name}: is not {self._encoding} text; {advice}") from None
        except compression.DAMAGE as error:
            raise RowmillError(f"{self._name}: it is damaged or cut off: {error}") from None
        except (pa.ArrowException, msgspec.DecodeError, OSError, LookupError) as error:
            raise RowmillError(f"{self._name}: {getattr(error, 'strerror', None) or error}") from None
        except NoRows:
            raise NoRows(f"{self._name}: it has no rows, so it gives no columns for a new table") from None
        except RowmillError as error:
            raise (
                RowmillError(f"{self._name}: {error}") if type(error) in (RowmillError, Ambiguous) else error
            ) from None

    def copy_to(self, sink: Sink, progress: OnProgress, *, numbered_as: str | None = None) -> int:
        """Send all rows to the sink, and return their number.

        Each row starts with its number if `numbered_as` is given, and the file has no column of that name.
        """
        with suppress(ColumnsChanged):
            return self._copy_to(sink, progress, numbered_as)
        self.find_all_columns()
        return self._copy_to(sink, progress, numbered_as)

    def _copy_to(self, sink: Sink, progress: OnProgress, numbered_as: str | None) -> int:
        numbered = numbered_as is not None and numbered_as not in self.names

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
            inferrer, rest = TypeInferrer(self._sheet, self.options, self._table), self._sheet.batches()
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
