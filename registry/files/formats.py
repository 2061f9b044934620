"""The file formats, and the options with which a user settles what is ambiguous in a file."""

from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from registry.errors import RowmillError

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
DayOrder = Literal["dmy", "mdy"]
DecimalMark = Literal["point", "comma"]
# What a year of two digits means. `past` is the latest such year that is not in the future.
Century = Literal["1900s", "2000s", "past"]

SUFFIXES: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}
# Maps the suffix of a compressed file to the module of the standard library that opens it.
COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


class FileOptions(Struct, frozen=True):
    """How to read a file. None leaves a choice to the reader."""

    format: Format | None = None
    encoding: str = "utf-8"
    dates: DayOrder | None = None
    decimal: DecimalMark | None = None
    century: Century | None = None
    sheet: str | None = None
    separator: str | None = None
    # Whether a value that starts with a double quote is a quoted value.
    quotes: bool | None = None
    header: bool = True
    # The number of rows above the header.
    skip_rows: int | None = None
    keep_footer: bool = False
    # Whether to keep an apostrophe that only seems to protect a text from being run as a formula.
    keep_apostrophes: bool = False


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


def format_of(name: str, given: Format | None) -> Format:
    """The format that was given, or else the format that the file name's suffix implies."""
    uncompressed = PurePath(name).stem if suffix_of(name) in COMPRESSORS else name
    if format_ := given or SUFFIXES.get(suffix_of(uncompressed)):
        return format_
    if suffix_of(uncompressed) in (".xls", ".xlsb", ".ods", ".numbers"):
        raise RowmillError(f"{name} is a kind of workbook that is not supported; use .xlsx or .csv")
    raise RowmillError(
        f"{name} should end in .csv, .tsv, .xlsx, .json, .jsonl or .parquet; save it as one of these, or give its"
        " format"
    )
