"""Checking a request against the TypedDicts of a provider's own SDK.

pydantic would ignore an unknown field, and would not look into a field that is typed as an Iterable.
"""

from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


def mismatches(value, type_, at="request"):
    """Return a sentence for each place at which a JSON value is not of this type."""
    origin, arguments = get_origin(type_), get_args(type_)
    if origin in (Required, NotRequired, Annotated):
        return mismatches(value, arguments[0], at)
    if origin in (Union, UnionType):
        return min((mismatches(value, member, at) for member in arguments), key=len)
    if is_typeddict(type_) and isinstance(value, dict):
        return _of_fields(value, get_type_hints(type_, include_extras=True), at)
    if origin in (dict, Mapping) and isinstance(value, dict):
        return [found for key, item in value.items() for found in mismatches(item, arguments[1], f"{at}.{key}")]
    is_list = origin in (list, Iterable, Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr"
    if is_list and isinstance(value, list):
        return [found for n, item in enumerate(value) for found in mismatches(item, arguments[0], f"{at}[{n}]")]
    if origin is Literal:
        fits = value in arguments
    else:
        exact = NoneType if type_ is None else type_
        fits = type_ in (object, Any) or type(value) is exact or (type_, type(value)) == (float, int)
    return [] if fits else [f"{at} is not {type_}"]


def _of_fields(value, hints, at):
    missing = [
        f"{at} lacks {name}" for name, hint in hints.items() if get_origin(hint) is Required and name not in value
    ]
    unknown = [f"{at} has no field {name}" for name in value if name not in hints]
    wrong = [found for name in value.keys() & hints for found in mismatches(value[name], hints[name], f"{at}.{name}")]
    return missing + unknown + wrong
