"""Which changes of a column's type lose nothing. Types are named as PostgreSQL's format_type names them."""

import re
from typing import NamedTuple

_MODIFIERS = re.compile(r"\((\d+)(?:,(-?\d+))?\)")
_TIMESTAMP, _TIMESTAMPTZ = "timestamp without time zone", "timestamp with time zone"
# For each type, the other types that can hold all of its values. Times are in UTC, as everywhere in Rowmill.
_WIDER = {
    "smallint": ("integer", "bigint", "numeric", "real", "double precision"),
    "integer": ("bigint", "numeric", "double precision"),
    "bigint": ("numeric",),
    "real": ("double precision",),
    "character": ("character varying", "text", "bpchar"),
    "bpchar": ("character varying", "text"),
    "character varying": ("text",),
    "text": ("character varying",),
    "bit": ("bit varying",),
    "cidr": ("inet",),
    "date": (_TIMESTAMP, _TIMESTAMPTZ),
    _TIMESTAMP: (_TIMESTAMPTZ,),
}
# The size that a type has when it is given no modifier. Any other type then has no limit.
_IMPLIED_SIZES = {"smallint": 5, "integer": 10, "bigint": 19, "date": 0, _TIMESTAMP: 6, _TIMESTAMPTZ: 6}
# The modifier of these types is an exact size, so only a column with the same modifier holds their values.
_EXACT_SIZES = ("bit", "vector", "halfvec", "sparsevec")


class ParsedType(NamedTuple):
    name: str
    # The length, the digits of a second's fraction, or a number's digits before the point. None is no limit.
    size: int | None
    scale: int
    is_array: bool


def parse(type_: str) -> ParsedType:
    name, is_array = _MODIFIERS.sub("", type_).removesuffix("[]"), type_.endswith("[]")
    if modifiers := _MODIFIERS.search(type_):
        scale = int(modifiers[2] or 0)
        return ParsedType(name, int(modifiers[1]) - scale, scale, is_array)
    return ParsedType(name, _IMPLIED_SIZES.get(name), 0, is_array)


def holds(column: str, values: str) -> bool:
    """Whether a column of the type `column` can store every value of the type `values` unchanged."""
    wide, narrow = parse(column), parse(values)
    if wide.is_array != narrow.is_array or wide.name not in (narrow.name, *_WIDER.get(narrow.name, ())):
        return False
    if wide.size is None:
        return True
    if wide.name in _EXACT_SIZES:
        return wide == narrow
    return narrow.size is not None and wide.size >= narrow.size and wide.scale >= narrow.scale


def converts_losslessly(old: str, new: str) -> bool:
    """Whether a column can be altered to the new type without loss. Any type converts to text and back."""
    return holds(new, old) or holds(new, "text")
