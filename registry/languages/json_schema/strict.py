"""Restating a schema in the small part of JSON Schema that providers can enforce.

In that form every object is closed and requires all its properties, so an optional property may be null instead.
Limits are repeated in descriptions, since a model is otherwise not told of those that its provider leaves out.
"""

from typing import Any

from registry.db.statements import as_json
from registry.languages.json_schema.checking import Schema, types_of

NULL = {"type": "null"}
# The limits that are sent as keywords too. A dialect leaves out those that its provider refuses.
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems")
_PORTABLE_FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_NUMBER_LIMITS = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "Above {}.",
    "maximum": "At most {}.",
    "exclusiveMaximum": "Below {}.",
    "multipleOf": "A multiple of {}.",
}
_LIMITS = {
    "integer": _NUMBER_LIMITS,
    "number": _NUMBER_LIMITS,
    "string": {
        "minLength": "At least {} characters.",
        "maxLength": "At most {} characters.",
        "pattern": "Matches the regular expression {}",
    },
    "array": {"minItems": "At least {} items.", "maxItems": "At most {} items.", "uniqueItems": "No item twice."},
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _Inexpressible(Exception):
    """The strict form could not give all the values that the schema describes."""


def closed_object(properties: dict[str, Any]) -> Schema:
    """Return the schema of an object that has exactly these properties."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def or_null(strict: Schema) -> Schema:
    """Let a schema in the strict form accept null."""
    branches = strict.get("anyOf") or [{name: value for name, value in strict.items() if name != "description"}]
    if NULL in branches:
        return strict
    return described({"anyOf": [*branches, NULL]}, strict.get("description"))


def described(strict: Schema, description: str | None) -> Schema:
    """Put a description before the one that the schema has."""
    text = " ".join(filter(None, [description, strict.get("description")]))
    return strict | {"description": text} if text else strict


def with_limits(strict: Schema, limits: Schema) -> Schema:
    """Add those of the keywords in `limits` that apply to the schema's type."""
    phrases = _LIMITS.get(strict["type"], {})
    given = {keyword: limits[keyword] for keyword in phrases if limits.get(keyword) is not None}
    notes = [f"({phrases[keyword].format(value)})" for keyword, value in given.items() if value is not False]
    return described(strict | {keyword: given[keyword] for keyword in _BOUNDS if keyword in given}, " ".join(notes))


def strict_form(schema: Schema) -> Schema | None:
    """Restate a checked schema. Returns None if that is impossible, as for an object with keys of any name."""
    try:
        return _strict(schema)
    except _Inexpressible:
        return None


def allows_null(schema: Schema) -> bool:
    """Whether a checked schema names null as one of its values."""
    strict = strict_form(schema)
    return "null" in types_of(schema) or (strict is not None and NULL in strict.get("anyOf", ()))


def as_text_form(schema: Schema) -> Schema:
    """Return the schema of a string that holds the value, for a schema that has no strict form."""
    return {
        "type": "string",
        "description": f"(JSON, written as a string, that follows this schema: {as_json(schema)})",
    }


def _strict(part: Schema | bool) -> Schema:
    if isinstance(part, bool):
        raise _Inexpressible
    if "enum" in part or "const" in part:
        branches = _choices([part["const"]] if "const" in part else part["enum"])
    elif "type" in part:
        branches = [_of_type(name, part) for name in types_of(part)]
    elif alternatives := part.get("anyOf") or part.get("oneOf"):
        branches = [branch for strict in map(_strict, alternatives) for branch in strict.get("anyOf", [strict])]
    elif "properties" in part or "items" in part:
        branches = [_of_type("object" if "properties" in part else "array", part)]
    elif len(part.get("allOf", ())) == 1:
        branches = [_strict(part["allOf"][0])]
    else:
        raise _Inexpressible
    return described(branches[0] if len(branches) == 1 else {"anyOf": branches}, part.get("description"))


def _choices(values: list[Any]) -> list[Schema]:
    """Return a branch for each type among the values, since providers want an enum to have one."""
    by_type: dict[str, list[Any]] = {}
    for value in values:
        if type(value) not in _JSON_TYPES:
            raise _Inexpressible
        by_type.setdefault(_JSON_TYPES[type(value)], []).append(value)
    return [NULL if name == "null" else {"type": name, "enum": choices} for name, choices in by_type.items()]


def _of_type(name: str, part: Schema) -> Schema:
    strict: Schema = {"type": name}
    if name == "object":
        return _object(part)
    if name == "array":
        if "prefixItems" in part:
            raise _Inexpressible
        strict["items"] = _strict(part.get("items", True))
    elif name == "string" and (format_ := part.get("format")):
        strict |= {"format": format_} if format_ in _PORTABLE_FORMATS else {"description": f"(Format: {format_}.)"}
    return with_limits(strict, part)


def _object(part: Schema) -> Schema:
    properties, required = part.get("properties"), part.get("required", [])
    has_other_keys = part.get("additionalProperties") or "patternProperties" in part
    if not properties or has_other_keys or part.keys() & {"allOf", "anyOf", "oneOf"}:
        raise _Inexpressible
    return closed_object(
        {name: _strict(inner) if name in required else or_null(_strict(inner)) for name, inner in properties.items()}
    )
