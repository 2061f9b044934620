"""Reads several files that are the parts of one table."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from registry.errors import RowmillError
from registry.files.compression import OnUnpacked
from registry.files.formats import FileOptions
from registry.files.reading import FileReader


class PartsReader(FileReader):
    """Reads the files one after the other. Each column's type is chosen from the values in all of them."""

    def __init__(
        self, paths: Mapping[str, Path], name: str, options: FileOptions, on_unpacked: OnUnpacked = lambda _: None
    ) -> None:
        ExitStack.__init__(self)
        self._name, self.options, self._table, self._encoding = name, options, {}, options.encoding
        with ExitStack() as opened:
            self._parts = [
                opened.enter_context(FileReader(path, part_name, options, on_unpacked=on_unpacked))
                for part_name, path in paths.items()
            ]
            first = self._parts[0]
            for part in self._parts:
                part.find_all_columns()
                if differing := sorted({*part.names} ^ {*first.names}):
                    raise RowmillError(
                        f"{first._name} and {part._name} should have the same columns, but only one has {differing[0]}"
                    )
            self.push(opened.pop_all())
        types = [
            _common_type({part._sheet.types[part.names.index(column)] for part in self._parts})
            for column in first.names
        ]
        self._use(replace(first._sheet, types=types, batches=self._batches))

    @property
    def footer(self) -> list[str]:
        return [row for part in self._parts for row in part.footer]

    def _batches(self) -> Iterator[tuple[Any, float]]:
        for position, part in enumerate(self._parts):
            order = [part.names.index(column) for column in self.names]
            with part._naming_file_in_errors():
                for batch, share in part._sheet.batches():
                    yield batch.select(order), (position + share) / len(self._parts)


def _common_type(types: set[str]) -> str:
    if len(types) == 1:
        return types.pop()
    if types <= {"number", "smallint", "integer", "bigint", "numeric", "real", "double precision"}:
        return "double precision" if types <= {"real", "double precision"} else "numeric"
    if types & {"any", "mixed"} and not types & {"text", "string"}:
        return "any" if types <= {"any", "boolean", "date", "timestamp"} else "mixed"
    return "timestamp" if types == {"date", "timestamp"} else "text"
