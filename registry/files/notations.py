"""The ways in which files write numbers, dates and times, as patterns."""

from typing import NamedTuple


class Notation(NamedTuple):
    """One way to write the values of a PostgreSQL type."""

    type: str
    pattern: str
    # The notations that accept every value which this notation accepts.
    within: tuple[str, ...] = ()


_INTEGER, SPACE = r"-?(0|[1-9]\d*)", r"[ '\x{a0}\x{202f}]"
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
_ISO_DAY, _ISO_TIME = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])", r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ISO_TIME_PARTS = {
    "date": "",
    "timestamp": f"({_ISO_TIME})?",
    "timestamptz": rf"{_ISO_TIME}(Z| UTC|[-+]\d\d(:?\d\d)?)",
}
_WIDER_ISO = {"date": ("timestamp_iso",)}
_SPECIAL = "|NaN|-?(inf|Inf|Infinity)"
_OCTET = r"(25[0-5]|2[0-4]\d|[01]?\d?\d)"


def _number(mark: str, group: str) -> str:
    """A pattern for numbers with this decimal mark and, if `group` is not empty, this thousands separator."""
    grouped = rf"[1-9]\d{{0,2}}(({group}\d{{3}})+({mark}\d+)?|({SPACE}\d{{3}})+{mark}\d+)"
    plain = rf"{_INTEGER}({mark}\d+([eE][-+]?\d{{1,3}})?|[eE][-+]\d{{1,3}})?|-?{mark}\d+"
    # As accountants write a negative amount. Without decimals, such a value is more likely a code.
    amount = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}({group}\d{{3}})+){mark}\d+"
    if not group:
        return plain
    return plain + rf"|-?{grouped}|\x{{2212}}((0|[1-9]\d*)({mark}\d+)?|{grouped})|\({amount}\)|{amount}-"


def _wider(type_: str, order: str) -> tuple[str, ...]:
    types, orders = ["date", "timestamp"] if type_ == "date" else [type_], [order] if order else list(_DAYS)
    return tuple(wider_type + wider_order for wider_type in types for wider_order in orders)


# The narrowest notation comes first.
NOTATIONS = {
    "boolean": Notation("boolean", "(?i:true|false)"),
    "bigint": Notation("bigint", r"-?(0|[1-9]\d{0,17})", ("whole", "plain", "point", "comma")),
    "whole": Notation("numeric", _INTEGER, ("plain", "point", "comma")),
    "plain": Notation("numeric", _number(r"\.", "") + _SPECIAL, ("point",)),
    # These two look like numbers with points between the thousands.
    "address": Notation("text", rf"{_OCTET}(\.{_OCTET}){{3}}"),
    "code": Notation("text", r"\d{3}(\.\d{3}){2,}"),
    "point": Notation("numeric", _number(r"\.", ",") + _SPECIAL),
    "comma": Notation("numeric", _number(",", r"\.") + _SPECIAL),
    **{
        f"{type_}_iso": Notation(type_, _ISO_DAY + clock, _wider(type_, "") + _WIDER_ISO.get(type_, ()))
        for type_, clock in _ISO_TIME_PARTS.items()
    },
    **{
        type_ + order: Notation(type_, f"({day}){clock}", _wider(type_, order))
        for type_, clock in _TIME_PARTS.items()
        for order, day in _DAYS.items()
    },
}
# These stand for NULL, except in a text column.
NULL_MARKERS = ["NULL", "null", "N/A", "n/a", "NA", "#N/A"]

_TEMPORAL = [name for name, notation in NOTATIONS.items() if notation.type in _TIME_PARTS]
# For a column whose type the file does not state: the notations that its values may be in.
CANDIDATES = {
    "any": list(NOTATIONS),
    # A workbook's numbers beside texts. The numbers have been written with a decimal point.
    "mixed": [name for name in NOTATIONS if name != "comma"],
    # The numbers of JSON or of a workbook. Unless all are short integers, the type is numeric.
    "number": ["bigint"],
    # The strings of JSON, which has no other way to write a date.
    "string": [name for name in _TEMPORAL if name.endswith("_iso")],
    # Strings that the user or the table says are dates.
    "dates": _TEMPORAL,
}
