"""Infers each column's type from all of its values.

A column stays text if a value would not read back as it was written, such as a number with leading zeros.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import compute

from registry.errors import RowmillError
from registry.files.formats import DayOrder, FileOptions
from registry.files.sheets import Sheet


class _Notation(NamedTuple):
    """One way to write the values of a PostgreSQL type."""

    type: str
    pattern: str
    # The notations that accept every value which this notation accepts.
    within: tuple[str, ...] = ()


_INTEGER, _SPACE = r"-?(0|[1-9]\d*)", r"[ '\x{a0}\x{202f}]"
_MONTH, _DAY = r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    r"(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)"
)
_YEAR = r"(\d{4}|\d\d)"
_UNAMBIGUOUS_DAY = (
    rf"\d{{4}}-\d\d-\d\d|\d{{4}}/{_MONTH}/{_DAY}|\d{{4}}[-.]{_MONTH}[-.]{_DAY}"
    rf"|{_DAY}[ -]{_MONTH_NAME},?[ -]{_YEAR}|{_MONTH_NAME} {_DAY},? \d{{4}}"
)
_DAYS = {
    "": _UNAMBIGUOUS_DAY,
    " dmy": rf"{_UNAMBIGUOUS_DAY}|{_DAY}/{_MONTH}/{_YEAR}|{_DAY}[-.]{_MONTH}[-.]\d{{4}}",
    " mdy": rf"{_UNAMBIGUOUS_DAY}|{_MONTH}/{_DAY}/{_YEAR}|{_MONTH}-{_DAY}-\d{{4}}",
}
_TIME = r"(T|,? )\d\d?:\d\d(:\d\d(\.\d+)?)?( ?(?i:[ap]m))?"
_TIME_PARTS = {"date": "", "timestamp": f"({_TIME})?", "timestamptz": rf"{_TIME} ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"}


def _number(mark: str, group: str) -> str:
    """A pattern for numbers with this decimal mark and, if `group` is not empty, this thousands separator."""
    grouped = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+({mark}\d+)?|({_SPACE}\d{{3}})+{mark}\d+)"
    plain = rf"{_INTEGER}({mark}\d+([eE][-+]?\d{{1,3}})?|[eE][-+]\d{{1,3}})?|-?{mark}\d+"
    # As accountants write a negative amount. Without decimals, such a value is more likely a code.
    amount = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}({group}\d{{3}})+){mark}\d+"
    if not group:
        return plain
    return plain + rf"|-?{grouped}|\x{{2212}}(\d+({mark}\d+)?|{grouped})|\({amount}\)|{amount}-"


def _wider(type_: str, order: str) -> tuple[str, ...]:
    types, orders = ["date", "timestamp"] if type_ == "date" else [type_], [order] if order else list(_DAYS)
    return tuple(wider_type + wider_order for wider_type in types for wider_order in orders)


# The narrowest notation comes first.
_NOTATIONS = {
    "boolean": _Notation("boolean", "(?i:true|false)"),
    "bigint": _Notation("bigint", r"-?(0|[1-9]\d{0,17})", ("whole", "plain", "point", "comma")),
    "whole": _Notation("numeric", _INTEGER, ("plain", "point", "comma")),
    "plain": _Notation("numeric", _number(r"\.", ""), ("point",)),
    "point": _Notation("numeric", _number(r"\.", ",")),
    "comma": _Notation("numeric", _number(",", r"\.")),
    **{
        type_ + order: _Notation(type_, f"({day}){clock}", _wider(type_, order))
        for type_, clock in _TIME_PARTS.items()
        for order, day in _DAYS.items()
    },
}
# These stand for NULL, except in a text column.
_NULL_MARKERS = ["NULL", "null", "N/A", "n/a", "NA", "#N/A"]


class Ambiguous(RowmillError):
    """The rows so far allow more than one reading. Later rows may still decide between them."""


@dataclass(frozen=True)
class FileLayout:
    """The columns of a file, as far as they have been inferred."""

    # By position: each column's name, its type, and the notation of its values.
    columns: dict[int, tuple[str, str, str | None]]
    day_order: DayOrder

    @property
    def types(self) -> dict[str, str]:
        return {name: type_ for name, type_, _ in self.columns.values()}

    def converted(self, batch: Any) -> list[Any]:
        """The batch's columns, rewritten in the notation that PostgreSQL reads."""
        return [_converted(batch.column(position), notation) for position, (_, _, notation) in self.columns.items()]


def _converted(column: Any, notation: str | None) -> Any:
    if notation is None:
        return column
    is_absent = compute.or_(compute.utf8_is_space(column), compute.is_in(column, pa.array([*_NULL_MARKERS, ""])))
    if compute.any(is_absent).as_py():
        column = compute.if_else(is_absent, None, column)
    if notation in ("point", "comma"):
        column = compute.replace_substring_regex(column, f"{_SPACE}|{',' if notation == 'point' else '[.]'}", "")
        column = compute.replace_substring_regex(column, r"^\s*(?:\x{2212}(.*)|\((.*)\)|(.*)-)\s*$", r"-\1\2\3")
    return compute.replace_substring(column, ",", ".") if notation == "comma" else column


class TypeInferrer:
    """Narrows the possible notations of each column as it observes batches of rows."""

    def __init__(self, sheet: Sheet, options: FileOptions) -> None:
        self._sheet, self._options, self._names = sheet, options, sheet.names
        temporal = [name for name in _NOTATIONS if name.split()[0] in _TIME_PARTS]
        self._possible = [{"any": list(_NOTATIONS), "string": temporal}.get(type_, []) for type_ in sheet.types]
        self._examples: list[str | None] = [None] * len(sheet.types)

    def observe(self, batch: Any) -> None:
        for position, column in enumerate(batch.columns):
            if self._examples[position] is None and column.null_count < len(column):
                self._examples[position] = column.drop_null()[0].as_py()
            fitting: set[str] = set()
            for name in self._possible[position]:
                if name not in fitting and _all_match(column, _NOTATIONS[name].pattern):
                    fitting |= {name, *_NOTATIONS[name].within}
            self._possible[position] = [name for name in self._possible[position] if name in fitting]

    def layout(self) -> FileLayout:
        """The layout that fits all rows observed so far. Raises Ambiguous."""
        # A column with neither a heading nor a value is only a trailing separator.
        wanted = [
            n for n, heading in enumerate(self._sheet.headings) if heading.strip() or self._examples[n] is not None
        ]
        notations = {n: self._notation(n) for n in wanted}
        columns = {
            n: (self._names[n], _NOTATIONS[notation].type if notation else self._declared_type(n), notation)
            for n, notation in notations.items()
        }
        return FileLayout(
            columns, self._day_order([n for n, notation in notations.items() if notation and " " in notation])
        )

    def _declared_type(self, position: int) -> str:
        return {"any": "text", "string": "text"}.get(type_ := self._sheet.types[position], type_)

    def _notation(self, position: int) -> str | None:
        possible = self._possible[position]
        if not possible or {"date", "timestamptz"} <= set(possible):
            return None
        if "whole" in possible or not {"point", "comma"} <= set(possible):
            return possible[0]
        # The decimal marks that other columns of the file have settled.
        marks_by_column = [{"point", "comma"} & set(names) for names in self._possible]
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


def _all_match(column: Any, pattern: str) -> bool:
    """Whether every value matches. The first few values are tried alone, because they rule out most notations."""
    whole = rf"^\s*(?:{pattern}|{'|'.join(_NULL_MARKERS)}|)\s*$"
    return all(
        compute.all(compute.match_substring_regex(part, whole)).as_py() is not False for part in (column[:20], column)
    )
