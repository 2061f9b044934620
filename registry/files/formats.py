"""The file formats, and the options with which a user settles what is ambiguous in a file."""

from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from registry.errors import RowmillError

Format = Literal["csv", "tsv", "jsonl", "parquet"]
DayOrder = Literal["dmy", "mdy"]
DecimalMark = Literal["point", "comma"]

SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}


class FileOptions(Struct, frozen=True):
    format: Format | None = None
    encoding: str = "utf-8"
    dates: DayOrder | None = None
    decimal: DecimalMark | None = None


def format_of(name: str, given: Format | None) -> Format:
    """The format that was given, or else the format that the file name's suffix implies."""
    if format_ := given or SUFFIXES.get(PurePath(name).suffix.lower()):
        return format_
    raise RowmillError(
        f"{name} should end in .csv, .tsv, .jsonl or .parquet; save it as one of these, or give its format"
    )
