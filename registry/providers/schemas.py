"""Fitting an answer's JSON schema to a provider: the keywords that it refuses, and its limits on a schema's size."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

Schema = dict[str, Any]

# Rowmill validates these itself, and repeats them in each field's description.
BOUND_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems")
_FORMAT_EXAMPLES = {
    "date": "A date such as 2025-01-31.",
    "time": "A time such as 14:30:00.",
    "date-time": "A timestamp such as 2025-01-31T14:30:00Z.",
    "uuid": "A UUID.",
}
# OpenAI limits the characters of an enum that has more values than this.
_LONG_ENUM = 250


class SchemaLimits(NamedTuple):
    """A provider's limits on one request's schema. None is no limit."""

    company: str
    properties: int | None = None
    # Of objects within objects.
    levels: int | None = None
    enum_values: int | None = None
    # Of the properties' names and the enums' values.
    characters: int | None = None
    long_enum_characters: int | None = None
    unions: int | None = None


OPENAI_LIMITS = SchemaLimits(
    "OpenAI", properties=5000, levels=10, enum_values=1000, characters=120_000, long_enum_characters=15_000
)
AZURE_LIMITS = OPENAI_LIMITS._replace(company="Azure", properties=100, levels=5)
ANTHROPIC_LIMITS = SchemaLimits("Anthropic", unions=16)


def exceeded_limits(schema: Schema, limits: SchemaLimits) -> list[str]:
    """Describe each limit that the schema exceeds."""
    levels_and_parts = list(_parts(schema))
    parts = [part for _, part in levels_and_parts]
    names = [name for part in parts for name in part.get("properties", ())]
    enums = [part["enum"] for part in parts if "enum" in part]
    sizes = [
        (len(names), limits.properties, "fields"),
        (max(level for level, _ in levels_and_parts), limits.levels, "levels of nested objects"),
        (sum(map(len, enums)), limits.enum_values, "values in all of their lists"),
        (sum(map(_characters, [names, *enums])), limits.characters, "characters of names and values"),
        (
            max((_characters(enum) for enum in enums if len(enum) > _LONG_ENUM), default=0),
            limits.long_enum_characters,
            f"characters in a list of more than {_LONG_ENUM} values",
        ),
        (
            sum("anyOf" in part or isinstance(part.get("type"), list) for part in parts),
            limits.unions,
            "nullable fields",
        ),
    ]
    return [
        f"{size:,} {unit}, and {limits.company} allows {limit:,}"
        for size, limit, unit in sizes
        if limit is not None and size > limit
    ]


def drop_keywords(schema: Schema, keywords: Collection[str]) -> None:
    """Remove keywords from a schema at any depth, in place. A `format` is described in words instead."""
    for _, part in _parts(schema):
        if "format" in keywords and (example := _FORMAT_EXAMPLES.get(part.get("format", ""))):
            part["description"] = f"{part.get('description', '')} ({example})".lstrip()
        for keyword in keywords:
            part.pop(keyword, None)


def _parts(schema: Schema, level: int = 0) -> Iterator[tuple[int, Schema]]:
    """Yield a schema and every schema within it, each with the number of objects that it is or lies in."""
    if "properties" in schema:
        level += 1
    yield level, schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "items" in schema:
        children.append(schema["items"])
    for child in children:
        yield from _parts(child, level)


def _characters(values: list[Any]) -> int:
    return sum(len(value) for value in values if isinstance(value, str))
