"""Columns as the catalog describes them. Plans store these structs, so renaming a field needs a migration."""

from typing import Literal

from msgspec import Struct

ValueKind = Literal["text", "integer", "number", "boolean", "date", "time", "timestamp", "timestamptz", "uuid", "json"]


class Shape(Struct, frozen=True):
    """What a column accepts, as far as an answer can be checked before it is written."""

    kind: ValueKind
    array: bool = False
    max_length: int | None = None
    magnitude_below: int | None = None
    labels: list[str] | None = None


class Column(Struct, frozen=True):
    """A column that a plan reads, as the catalog described it when the plan was compiled."""

    name: str
    number: int
    type: str
    # The type's name below any domain and without modifiers, such as int4 or varchar.
    base: str
    collation: str | None
