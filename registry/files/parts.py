"""Reads several files that are the parts of one table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from registry.errors import RowmillError
from registry.files.formats import FileOptions
from registry.files.reading import FileReader


class PartsReader(FileReader):
    """Reads the files one after the other. Each column's type is chosen from the values in all of them."""

    def __init__(self, paths: Mapping[str, Path], name: str, options: FileOptions) -> None:
        self._name, self.options = name, options
        self._parts = [FileReader(path, part_name, options) for part_name, path in paths.items()]
        first = self._parts[0]
        self.names, self.title = first.names, first.title
        for part in self._parts:
            if differing := sorted({*part.names} ^ {*first.names}):
                raise RowmillError(
                    f"{first._name} and {part._name} should have the same columns, but only one has {differing[0]}"
                )
        types = [
            _common_type({part._sheet.types[part.names.index(column)] for part in self._parts}) for column in self.names
        ]
        self._sheet = replace(first._sheet, types=types, batches=self._batches)

    def _batches(self) -> Iterator[tuple[Any, float]]:
        for position, part in enumerate(self._parts):
            order = [part.names.index(column) for column in self.names]
            with part._naming_file_in_errors():
                for batch, share in part._sheet.batches():
                    yield batch.select(order), (position + share) / len(self._parts)


def _common_type(types: set[str]) -> str:
    if len(types) == 1:
        return types.pop()
    # In JSON Lines, a column of integers has the type `any`.
    if types <= {"any", "bigint", "numeric", "real", "double precision"}:
        return "double precision" if types <= {"real", "double precision"} else "numeric"
    return "text"
