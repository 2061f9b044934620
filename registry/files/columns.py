"""Each column's type, judged by every one of its values. What would not come back as it was written stays text."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import compute

from registry.errors import RowmillError
from registry.files.formats import DayOrder, FileOptions
from registry.files.sheets import Sheet


class _Kind(NamedTuple):
    type: str
    pattern: str
    # The kinds that hold whatever this one does.
    within: tuple[str, ...] = ()


_WHOLE, _SPACE = r"-?(0|[1-9]\d*)", r"[ '\x{a0}\x{202f}]"
_MONTH, _DAY = r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_NAMED = (
    r"(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)"
)
_YEAR = r"(\d{4}|\d\d)"
_CLEAR_DAY = (
    rf"\d{{4}}-\d\d-\d\d|\d{{4}}/{_MONTH}/{_DAY}|\d{{4}}[-.]{_MONTH}[-.]{_DAY}"
    rf"|{_DAY}[ -]{_NAMED},?[ -]{_YEAR}|{_NAMED} {_DAY},? \d{{4}}"
)
_DAYS = {
    "": _CLEAR_DAY,
    " dmy": rf"{_CLEAR_DAY}|{_DAY}/{_MONTH}/{_YEAR}|{_DAY}[-.]{_MONTH}[-.]\d{{4}}",
    " mdy": rf"{_CLEAR_DAY}|{_MONTH}/{_DAY}/{_YEAR}|{_MONTH}-{_DAY}-\d{{4}}",
}
_TIME = r"(T|,? )\d\d?:\d\d(:\d\d(\.\d+)?)?( ?(?i:[ap]m))?"
_CLOCKS = {"date": "", "timestamp": f"({_TIME})?", "timestamptz": rf"{_TIME} ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"}


def _number(mark: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+({mark}\d+)?|({_SPACE}\d{{3}})+{mark}\d+)"
    plain = rf"{_WHOLE}({mark}\d+([eE][-+]?\d{{1,3}})?|[eE][-+]\d{{1,3}})?|-?{mark}\d+"
    # As accountants write a negative amount. Without decimals, such a value is more likely a code.
    amount = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}({group}\d{{3}})+){mark}\d+"
    return plain + rf"|-?{grouped}|\x{{2212}}(\d+({mark}\d+)?|{grouped})|\({amount}\)|{amount}-" * bool(group)


def _wider(type_: str, order: str) -> tuple[str, ...]:
    types, orders = ["date", "timestamp"] if type_ == "date" else [type_], [order] if order else list(_DAYS)
    return tuple(each + its for each in types for its in orders)


# The narrowest first.
_KINDS = {
    "boolean": _Kind("boolean", "(?i:true|false)"),
    "bigint": _Kind("bigint", r"-?(0|[1-9]\d{0,17})", ("whole", "plain", "point", "comma")),
    "whole": _Kind("numeric", _WHOLE, ("plain", "point", "comma")),
    "plain": _Kind("numeric", _number(r"\.", ""), ("point",)),
    "point": _Kind("numeric", _number(r"\.", ",")),
    "comma": _Kind("numeric", _number(",", r"\.")),
    **{
        type_ + order: _Kind(type_, f"({day}){clock}", _wider(type_, order))
        for type_, clock in _CLOCKS.items()
        for order, day in _DAYS.items()
    },
}
# In a column that is not text.
_ABSENT = ["NULL", "null", "N/A", "n/a", "NA", "#N/A"]


class Ambiguous(RowmillError):
    """Snooze rows may yet decide it."""


@dataclass(frozen=True)
class FileLayout:
    # By position: each column's name, its type, and how its values are spelled.
    columns: dict[int, tuple[str, str, str | None]]
    day_order: DayOrder

    @property
    def types(self) -> dict[str, str]:
        return {name: type_ for name, type_, _ in self.columns.values()}

    def converted(self, batch: Any) -> list[Any]:
        """As PostgreSQL reads them."""
        return [_converted(batch.column(position), kind) for position, (_, _, kind) in self.columns.items()]


def _converted(column: Any, kind: str | None) -> Any:
    if kind is None:
        return column
    is_absent = compute.or_(compute.utf8_is_space(column), compute.is_in(column, pa.array([*_ABSENT, ""])))
    if compute.any(is_absent).as_py():
        column = compute.if_else(is_absent, None, column)
    if kind in ("point", "comma"):
        column = compute.replace_substring_regex(column, f"{_SPACE}|{',' if kind == 'point' else '[.]'}", "")
        column = compute.replace_substring_regex(column, r"^\s*(?:\x{2212}(.*)|\((.*)\)|(.*)-)\s*$", r"-\1\2\3")
    return compute.replace_substring(column, ",", ".") if kind == "comma" else column


class TypeInferrer:
    def __init__(self, sheet: Sheet, options: FileOptions) -> None:
        self._sheet, self._options, self._names = sheet, options, sheet.names
        moments = [name for name in _KINDS if name.split()[0] in _CLOCKS]
        self._possible = [{"any": list(_KINDS), "string": moments}.get(type_, []) for type_ in sheet.types]
        self._examples: list[str | None] = [None] * len(sheet.types)

    def observe(self, batch: Any) -> None:
        for position, column in enumerate(batch.columns):
            if self._examples[position] is None and column.null_count < len(column):
                self._examples[position] = column.drop_null()[0].as_py()
            fitting: set[str] = set()
            for name in self._possible[position]:
                if name not in fitting and _all_match(column, _KINDS[name].pattern):
                    fitting |= {name, *_KINDS[name].within}
            self._possible[position] = [name for name in self._possible[position] if name in fitting]

    def layout(self) -> FileLayout:
        """Raises Ambiguous."""
        # A column with neither a heading nor a value is only a trailing separator.
        wanted = [
            n for n, heading in enumerate(self._sheet.headings) if heading.strip() or self._examples[n] is not None
        ]
        kinds = {n: self._kind(n) for n in wanted}
        columns = {
            n: (self._names[n], _KINDS[kind].type if kind else self._stated(n), kind) for n, kind in kinds.items()
        }
        return FileLayout(columns, self._day_order([n for n, kind in kinds.items() if kind and " " in kind]))

    def _stated(self, position: int) -> str:
        return {"any": "text", "string": "text"}.get(type_ := self._sheet.types[position], type_)

    def _kind(self, position: int) -> str | None:
        possible = self._possible[position]
        if not possible or {"date", "timestamptz"} <= set(possible):
            return None
        if "whole" in possible or not {"point", "comma"} <= set(possible):
            return possible[0]
        marks = {mark for each in self._possible if len(found := {"point", "comma"} & set(each)) == 1 for mark in found}
        is_usual = "plain" in possible and not self._sheet.uses_semicolons
        if mark := self._options.decimal or (marks.pop() if len(marks) == 1 else "point" if is_usual else None):
            return mark
        raise Ambiguous(
            f"{self._about(position)} could have a decimal point or a decimal comma; say which with --decimal"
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
                f"{self._about(positions[0])} could have the day or the month first; say which with --dates dmy or mdy"
            )
        raise Ambiguous(
            f"the dates in {', '.join(self._names[n] for n in positions)} are not all in the order"
            f" {' or all '.join(every)}"
        )

    def _about(self, position: int) -> str:
        return f"the values of {self._names[position]}, such as {self._examples[position]!r:.40},"


def _all_match(column: Any, pattern: str) -> bool:
    """The first few rule most kinds out."""
    whole = rf"^\s*(?:{pattern}|{'|'.join(_ABSENT)}|)\s*$"
    return all(
        compute.all(compute.match_substring_regex(part, whole)).as_py() is not False for part in (column[:20], column)
    )
