"""Infers each column's type from all of its values.

A column stays text if a value would not read back as it was written, such as a number with leading zeros.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import compute

from registry.errors import RowmillError
from registry.files import centuries
from registry.files.formats import Century, DayOrder, FileOptions
from registry.files.headings import column_names
from registry.files.notations import CANDIDATES, NOTATIONS, NULL_MARKERS, SPACE
from registry.files.sheets import Sheet

_TEMPORAL_TYPE = re.compile(r"date|timestamp[^\[]*")
_NUMERIC_TYPE = re.compile(r"smallint|integer|bigint|numeric[^\[]*|real|double precision|money")


class Ambiguous(RowmillError):
    """The rows so far allow more than one reading. Later rows may still decide between them."""


class FileColumn(NamedTuple):
    name: str
    type: str
    # How the values are written. None if PostgreSQL reads them as they are.
    notation: str | None
    # What a year of two digits means, if the values are dates.
    century: Century | None

    def converted(self, values: Any) -> Any:
        """The values, rewritten in the notation that PostgreSQL reads."""
        if self.century:
            values = centuries.with_full_years(values, self.century)
        if self.notation is None:
            return values
        is_absent = compute.is_in(compute.ascii_trim_whitespace(values), pa.array([*NULL_MARKERS, ""]))
        if compute.any(is_absent).as_py():
            values = compute.if_else(is_absent, None, values)
        if self.notation in ("point", "comma"):
            group = "," if self.notation == "point" else "[.]"
            values = compute.replace_substring_regex(values, f"{SPACE}|{group}", "")
            values = compute.replace_substring_regex(values, r"^\s*(?:\x{2212}(.*)|\((.*)\)|(.*)-)\s*$", r"-\1\2\3")
        return compute.replace_substring(values, ",", ".") if self.notation == "comma" else values


@dataclass(frozen=True)
class FileLayout:
    """The columns of a file by their positions, as far as they have been inferred."""

    columns: dict[int, FileColumn]
    day_order: DayOrder

    @property
    def types(self) -> dict[str, str]:
        return {column.name: column.type for column in self.columns.values()}

    def converted(self, batch: Any) -> list[Any]:
        return [column.converted(batch.column(position)) for position, column in self.columns.items()]


class TypeInferrer:
    """Narrows the possible notations of each column as it observes batches of rows.

    `table` has the columns and types of the table that takes the rows, if that table exists.
    """

    def __init__(self, sheet: Sheet, options: FileOptions, table: Mapping[str, str]) -> None:
        self._sheet, self._options, self._names = sheet, options, column_names(sheet.headings, table)
        self._expected = [table.get(name) for name in self._names]
        self._types = list(map(self._stated_type, sheet.types, self._expected))
        self._possible = list(map(self._candidates, self._types, self._expected))
        self._examples: list[str | None] = [None] * len(sheet.types)
        self._future_dates: dict[int, str] = {}

    def _stated_type(self, type_: str, expected: str | None) -> str:
        if type_ == "string" and (self._options.dates or self._options.century) and not expected:
            return "dates"
        if not expected or type_ not in CANDIDATES:
            return type_
        if _TEMPORAL_TYPE.fullmatch(expected):
            return "dates" if type_ == "string" else type_
        return type_ if expected == "boolean" or _NUMERIC_TYPE.fullmatch(expected) else "text"

    def _candidates(self, type_: str, expected: str | None) -> list[str]:
        ruled_out = ("address", "code") if expected else ("code",) if self._options.decimal == "comma" else ()
        return [name for name in CANDIDATES.get(type_, []) if name not in ruled_out]

    def observe(self, batch: Any) -> None:
        for position, column in enumerate(batch.columns):
            if self._examples[position] is None and column.null_count < len(column):
                self._examples[position] = column.drop_null()[0].as_py()
            fitting: set[str] = set()
            # A string of JSON is a date only if it is nothing else. `NA` and the empty string are values there.
            is_exact = self._types[position] in ("string", "number")
            for name in self._possible[position]:
                if name not in fitting and _all_match(column, NOTATIONS[name].pattern, is_exact=is_exact):
                    fitting |= {name, *NOTATIONS[name].within}
            self._possible[position] = [name for name in self._possible[position] if name in fitting]
            is_unsettled = not self._options.century and position not in self._future_dates
            if (
                is_unsettled
                and self._may_have_short_years(position)
                and (date := centuries.first_in_the_future(column))
            ):
                self._future_dates[position] = date

    def _may_have_short_years(self, position: int) -> bool:
        if possible := self._possible[position]:
            return bool(_TEMPORAL_TYPE.fullmatch(NOTATIONS[possible[0]].type)) and not possible[0].endswith("_iso")
        return self._types[position] in (*CANDIDATES, "text") and bool(
            _TEMPORAL_TYPE.fullmatch(self._expected[position] or "")
        )

    def layout(self) -> FileLayout:
        """The layout that fits all rows observed so far. Raises Ambiguous."""
        # A column with neither a heading nor a value is only a trailing separator.
        wanted = [
            n for n, heading in enumerate(self._sheet.headings) if heading.strip() or self._examples[n] is not None
        ]
        columns = {position: self._column(position) for position in wanted}
        return FileLayout(columns, self._day_order([n for n in wanted if " " in (columns[n].notation or "")]))

    def _column(self, position: int) -> FileColumn:
        name, stated, century = self._names[position], self._types[position], None
        if self._may_have_short_years(position):
            if position in self._future_dates:
                raise Ambiguous(
                    f"the values of {name}, such as {self._future_dates[position]!r:.40}, have years of two digits that"
                    " would be in the future; say what they mean with --century past, 1900s or 2000s"
                )
            century = self._options.century
        if notation := self._notation(position):
            type_ = NOTATIONS[notation].type
            return FileColumn(name, type_, None if type_ == "text" or stated == "number" else notation, century)
        type_ = "numeric" if stated == "number" else "text" if stated in CANDIDATES else stated
        return FileColumn(name, type_, None, century)

    def _notation(self, position: int) -> str | None:
        possible = self._possible[position]
        if not possible:
            return None
        if {"date_iso", "timestamptz_iso"} <= set(possible):
            # Only a column without values fits both. Its markers of NULL are text, unless the table has another type.
            return possible[0] if self._expected[position] else None
        if "whole" in possible or NOTATIONS[possible[0]].type == "text" or not {"point", "comma"} <= set(possible):
            return possible[0]
        # The decimal marks that other columns of the file have settled.
        marks_by_column = [
            {"point", "comma"} & set(names) for names in self._possible if names and NOTATIONS[names[0]].type != "text"
        ]
        marks = {mark for column_marks in marks_by_column if len(column_marks) == 1 for mark in column_marks}
        is_usual = "plain" in possible and not self._sheet.uses_semicolons
        if mark := self._options.decimal or (marks.pop() if len(marks) == 1 else "point" if is_usual else None):
            return mark
        raise Ambiguous(
            f"{self._describe(position)} could have a decimal point or a decimal comma; say which with --decimal"
            f" point or comma"
        )

    def _day_order(self, positions: list[int]) -> DayOrder:
        every: tuple[DayOrder, ...] = (self._options.dates,) if self._options.dates else ("dmy", "mdy")
        orders = [
            order for order in every if all(any(name.endswith(order) for name in self._possible[n]) for n in positions)
        ]
        if len(orders) == 1 or not positions:
            return orders[0]
        if orders:
            raise Ambiguous(
                f"{self._describe(positions[0])} could have the day or the month first; say which with --dates"
                " dmy or mdy"
            )
        raise Ambiguous(
            f"the dates in {', '.join(self._names[n] for n in positions)} are not all in the order"
            f" {' or all '.join(every)}"
        )

    def _describe(self, position: int) -> str:
        return f"the values of {self._names[position]}, such as {self._examples[position]!r:.40},"


def _all_match(column: Any, pattern: str, *, is_exact: bool) -> bool:
    """Whether every value matches. The first few values are tried alone, because they rule out most notations."""
    whole = f"^(?:{pattern})$" if is_exact else rf"^\s*(?:{pattern}|{'|'.join(NULL_MARKERS)}|)\s*$"
    return all(
        compute.all(compute.match_substring_regex(part, whole)).as_py() is not False for part in (column[:20], column)
    )
