"""The base of the steps that download files and return their rows."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Annotated, Any, ClassVar

import msgspec
from pydantic import Field

from registry.db.spool import Spool
from registry.errors import RowmillError, counted
from registry.files.formats import Century, DayOrder, DecimalMark, FileOptions, Format
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Step

_OPTION = re.compile(r"--(no-)?(encoding|dates|decimal|century|sheet|separator|quotes|header|skip-rows|keep-footer)\b")
# Stored digests cover these fields even at their defaults. They cover the others only when those are set, because a
# changed digest would make the job pass on all rows of an unchanged file again.
_ALWAYS_IN_DIGESTS = ("format", "encoding", "dates", "decimal")
_UNLESS_NONE = Field(exclude_if=lambda value: value is None)
_UNLESS_FALSE = Field(exclude_if=lambda value: not value)


class FileStep(Step):
    """Has a field for each of the FileOptions."""

    format: Format | None = None
    encoding: str = "utf-8"
    dates: DayOrder | None = None
    decimal: DecimalMark | None = None
    century: Annotated[Century | None, _UNLESS_NONE] = None
    sheet: Annotated[str | None, Field(max_length=100), _UNLESS_NONE] = None
    separator: Annotated[str | None, Field(min_length=1, max_length=3), _UNLESS_NONE] = None
    quotes: Annotated[bool | None, _UNLESS_NONE] = None
    header: Annotated[bool, Field(exclude_if=lambda value: value)] = True
    skip_rows: Annotated[int | None, Field(ge=0), _UNLESS_NONE] = None
    keep_footer: Annotated[bool, _UNLESS_FALSE] = False
    keep_apostrophes: Annotated[bool, _UNLESS_FALSE] = False

    gives_rows: ClassVar = True

    def options_in_digest(self) -> dict[str, Any]:
        """The options, as far as they are part of the basis of the step's memory."""
        return {
            field.name: value
            for field in msgspec.structs.fields(FileOptions)
            if (value := getattr(self, field.name)) != field.default or field.name in _ALWAYS_IN_DIGESTS
        }

    def spool(self, context: StepContext, paths: Mapping[str, Path], name: str, file: IO[bytes]) -> Spool:
        """Write the rows of one file, or of the parts of the table `name`, to `file`, within the run's limits."""
        from registry.files.parts import PartsReader
        from registry.files.reading import FileReader

        def on_unpacked(size: int) -> None:
            context.limiter.spend(size=size)

        options, (first, *others) = FileOptions(**self.options_in_digest()), paths
        try:
            with (
                PartsReader(paths, name, options, on_unpacked)
                if others
                else FileReader(paths[first], first, options, on_unpacked=on_unpacked)
            ) as reader:
                spool, rows = reader.spool(file, lambda *_: context.limiter.check())
        except RowmillError as error:
            if type(error) is not RowmillError:
                raise
            raise RowmillError(_OPTION.sub(_as_field, str(error))) from None
        # A log holds nothing that a row could hold, so it has only the number of the rows that were left out.
        for part, left_out in ("title", reader.title), ("footer", reader.footer):
            if left_out:
                context.log(f"left out as a {part}: {counted(len(left_out))}")
        for column, heading in reader.repeated_headings.items():
            context.log(f"the heading {heading!r:.100} is the column {column}")
        context.limiter.spend(rows)
        return spool


def _as_field(option: re.Match[str]) -> str:
    """Spell an option of `rowmill load` as the field of a step."""
    name = option[2].replace("-", "_")
    if name in ("quotes", "header", "keep_footer"):
        return f"{name}: {'false' if option[1] else 'true'}"
    return f"the field {name}:" if name != "sheet" else "the field sheet"
