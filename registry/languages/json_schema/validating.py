"""Validating values by a checked schema."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from registry.languages.json_schema.checking import MAX_ITEMS, Schema

_MAX_FAULTS, _MAX_FAULT_CHARACTERS = 3, 200

_Cleaner = Callable[[Any], Any]


class Validator:
    """A schema, compiled once."""

    def __init__(self, schema: Schema) -> None:
        self._validator = _compiled(schema)
        self._drop_nulls = _null_dropper(schema)

    def valid(self, value: Any) -> Any:
        """Return the value without the nulls that stand for absent properties. Raises ValueError with its faults."""
        if _has_long_list(value):
            raise ValueError(f"a list has more than {MAX_ITEMS:,} items")
        if self._validator.is_valid(value):
            return value
        if self._drop_nulls and self._validator.is_valid(value := self._drop_nulls(value)):
            return value
        errors = islice(self._validator.iter_errors(value), _MAX_FAULTS)
        raise ValueError("; ".join(_fault(error.instance_path, error.message) for error in errors))


def _compiled(schema: Schema | bool) -> Any:
    # Imported here, so that processes start as quickly where no declaration has a schema.
    import jsonschema_rs

    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


def _fault(path: Sequence[str | int], message: str) -> str:
    # The library's messages start with the value, which may be long.
    if len(message) > _MAX_FAULT_CHARACTERS:
        message = f"{message[: _MAX_FAULT_CHARACTERS // 2]}…{message[-_MAX_FAULT_CHARACTERS // 2 :]}"
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
    return f"at {place}, {message}" if place else message


def _has_long_list(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > MAX_ITEMS or any(map(_has_long_list, value))
    return isinstance(value, dict) and any(map(_has_long_list, value.values()))


def _null_dropper(part: Schema | bool) -> _Cleaner | None:
    """Return a function that undoes the strict form's null for an optional property, or None if there is none."""
    if isinstance(part, bool):
        return None
    if branches := part.get("anyOf") or part.get("oneOf") or part.get("allOf"):
        return _by_branch(branches)
    properties = part.get("properties", {})
    optional = {
        name
        for name, inner in properties.items()
        if name not in part.get("required", ()) and not _compiled(inner).is_valid(None)
    }
    of_property = {name: drop for name, inner in properties.items() if (drop := _null_dropper(inner))}
    of_item = _null_dropper(part.get("items", True))

    def drop_nulls(value: Any) -> Any:
        if isinstance(value, list) and of_item:
            return [of_item(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            name: of_property[name](inner) if name in of_property else inner
            for name, inner in value.items()
            if inner is not None or name not in optional
        }

    return drop_nulls if optional or of_property or of_item else None


def _by_branch(branches: list[Schema | bool]) -> _Cleaner | None:
    droppers = [(drop, _compiled(branch)) for branch in branches if (drop := _null_dropper(branch))]

    def drop_nulls(value: Any) -> Any:
        return next((cleaned for drop, branch in droppers if branch.is_valid(cleaned := drop(value))), value)

    return drop_nulls if droppers else None
