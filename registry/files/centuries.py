"""Years of two digits. PostgreSQL reads those below 70 as 20xx, which puts a birth in 1965 in the future."""

from datetime import UTC, datetime
from typing import Any

from pyarrow import compute

from registry.files.formats import Century

_FIRST_OF_THE_1900S = 70


def first_in_the_future(column: Any) -> str | None:
    """The first date that PostgreSQL would put in a later year than this one, because its year has two digits."""
    if not (years := range(_this_year() + 1, _FIRST_OF_THE_1900S)):
        return None
    found = column.filter(compute.match_substring_regex(column, _date_in(years)))
    return str(found[0]) if len(found) else None


def with_full_years(column: Any, century: Century) -> Any:
    split = {"1900s": 0, "2000s": 100, "past": _this_year() + 1}[century]
    for digits, years in ("20", range(split)), ("19", range(split, 100)):
        if years:
            column = compute.replace_substring_regex(column, _date_in(years), rf"\1{digits}\2\3")
    return column


def _this_year() -> int:
    return datetime.now(UTC).year % 100


def _date_in(years: range) -> str:
    """A pattern with three groups: the day and the month, one of these years, and what follows the year."""
    return rf"^(\s*\d\d?[-/. ](?:\d\d?|[A-Za-z]+),?[-/. ])({'|'.join(f'{year:02}' for year in years)})([\sT,]|$)"
