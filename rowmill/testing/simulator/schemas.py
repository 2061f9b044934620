"""The part of JSON Schema that structured output uses, and what each provider refuses in it."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

Strictness = Literal["lenient", "openai", "azure", "anthropic"]

_MOST_PROPERTIES = {"openai": 5000, "azure": 100}
_MOST_ENUM_VALUES = 1000
_MOST_ANTHROPIC_UNIONS = 16


class Schema(Struct, rename="camel"):
    type: str | list[str] | None = None
    description: str = ""
    enum: list[Any] | None = None
    format: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    min_items: int | None = None
    max_items: int | None = None
    items: "Schema | None" = None
    properties: "dict[str, Schema]" = {}
    required: list[str] = []
    additional_properties: Any = True
    any_of: "list[Schema]" = []
    one_of: Any = None
    all_of: Any = None
    not_: Any = field(name="not", default=None)
    definitions: "dict[str, Schema]" = field(name="$defs", default={})

    @property
    def types(self) -> list[str]:
        return [self.type] if isinstance(self.type, str) else self.type or []


def read_schema(text: bytes, strictness: Strictness) -> Schema:
    """Raises ValueError with the provider's objection."""
    try:
        schema = msgspec.json.decode(text, type=Schema)
    except msgspec.DecodeError as error:
        raise ValueError(f"Invalid schema: {error}") from None
    if strictness in ("openai", "azure") and schema.type != "object":
        raise ValueError("Invalid schema: the root must be of type 'object'.")
    if strictness != "lenient":
        for place, node in _nodes(schema, "$"):
            if objection := _schema_error(node, strictness):
                raise ValueError(f"Invalid schema: at {place}, {objection}.")
        _check_size([node for _, node in _nodes(schema, "$")], strictness)
    return schema


def _check_size(nodes: list[Schema], strictness: Strictness) -> None:
    if strictness == "anthropic":
        if sum(bool(node.any_of) or len(node.types) > 1 for node in nodes) > _MOST_ANTHROPIC_UNIONS:
            raise ValueError("Invalid schema: too many parameters have union types.")
    elif sum(len(node.properties) for node in nodes) > _MOST_PROPERTIES[strictness]:
        raise ValueError("Invalid schema: it has too many properties.")
    elif sum(len(node.enum or ()) for node in nodes) > _MOST_ENUM_VALUES:
        raise ValueError("Invalid schema: it has too many enum values.")


def _nodes(schema: Schema, place: str) -> Iterator[tuple[str, Schema]]:
    yield place, schema
    for name, child in (*schema.properties.items(), *schema.definitions.items()):
        yield from _nodes(child, f"{place}.{name}")
    for branch in schema.any_of:
        yield from _nodes(branch, place)
    if schema.items:
        yield from _nodes(schema.items, f"{place}[]")


def _schema_error(node: Schema, strictness: Strictness) -> str | None:
    if "object" in node.types and node.additional_properties is not False:
        return "'additionalProperties' is required to be supplied and to be false"
    refused = {"oneOf": node.one_of, "not": node.not_}
    if strictness != "anthropic":
        if missing := [name for name in node.properties if name not in node.required]:
            return f"'required' must include every key in properties, and lacks '{missing[0]}'"
        refused["allOf"] = node.all_of
    if strictness == "azure":
        refused["format"] = node.format
    if strictness != "openai":
        refused |= {"minimum": node.minimum, "maximum": node.maximum}
        refused |= {"minLength": node.min_length, "maxLength": node.max_length}
    return next((f"'{keyword}' is not permitted" for keyword, value in refused.items() if value is not None), None)
