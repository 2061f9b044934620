"""From a file to COPY, in one pass where the first rows tell the types, and in two where later ones change them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv

from registry.errors import RowmillError
from registry.files import sheets
from registry.files.columns import Ambiguous, FileLayout, TypeInferrer
from registry.files.delimited import delimited
from registry.files.formats import FileOptions, format_of
from registry.tables.workspace import Spool

# It is entered for each attempt, and gives what takes the rows as CSV. If it is left by an error, it must keep nothing.
Sink = Callable[[FileLayout], AbstractContextManager[Callable[[Any], object]]]
OnProgress = Callable[[int, float], None]


class FileReader:
    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        self._name, self.options = name, options
        format_ = format_of(name, options.format)
        with self._naming_faults():
            read = {"parquet": lambda path, _: sheets.parquet_file(path), "jsonl": sheets.json_lines}.get(
                format_, delimited
            )
            self._sheet = read(path, options.encoding)
            self.names, self.title = self._sheet.names, list(self._sheet.title)

    def keep_as_text(self, names: Collection[str]) -> None:
        types = ["text" if name in names else type_ for name, type_ in zip(self.names, self._sheet.types, strict=True)]
        self._sheet = replace(self._sheet, types=types)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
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
        """Returns the rows. With `numbered`, each starts with its number."""

        def attempt(layout: FileLayout, batches: Iterable[tuple[Any, float]]) -> int:
            rows = 0
            with sink(layout) as write:
                for batch, share in batches:
                    numbers = [pa.arange(rows + 1, rows + len(batch) + 1)] if numbered else []
                    write(_as_csv(numbers + layout.converted(batch)))
                    progress(rows := rows + len(batch), share)
            return rows

        def judged(layout: FileLayout) -> Iterator[tuple[Any, float]]:
            for batch, share in rest:
                judge.observe(batch)
                if judge.layout() != layout:
                    raise Ambiguous
                yield batch, share

        with self._naming_faults():
            judge, rest = TypeInferrer(self._sheet, self.options), self._sheet.batches()
            for batch, _ in (first := list(islice(rest, 1))):
                judge.observe(batch)
            with suppress(Ambiguous):
                return attempt(layout := judge.layout(), chain(first, judged(layout)))
            for batch, share in rest:
                judge.observe(batch)
                progress(0, share)
            return attempt(judge.layout(), self._sheet.batches())

    def spool(self, file: IO[bytes], progress: OnProgress = lambda *_: None) -> tuple[Spool, int]:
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
    """Every text is quoted and NULL is nothing, which is how COPY tells them apart."""
    stream = pa.BufferOutputStream()
    csv.write_csv(
        pa.table(columns, names=list(map(str, range(len(columns))))), stream, csv.WriteOptions(include_header=False)
    )
    return memoryview(stream.getvalue())
