"""What the console shows while a declaration is being written."""

from msgspec import Struct, field

from registry.errors import Problem

# A sample reads at most this many rows of a table in another database.
REMOTE_ROWS = 200


class OutlineNode(Struct, frozen=True):
    """A table, stage or step in the graph."""

    name: str
    type: str
    needs: list[str]
    reads: list[str]
    writes: str | None
    # The types of the columns that it gives, if they are known before a run.
    columns: dict[str, str] = field(default_factory=dict)


class Sketch(Struct, frozen=True):
    """What a kind can tell about a declaration, even one that could not be deployed."""

    # What kept the rest from being worked out in full.
    problems: list[Problem] = field(default_factory=list)
    parts: list[OutlineNode] = field(default_factory=list)
    # The values that a run needs.
    values: list[str] = field(default_factory=list)
    # The columns that it may name, with their types, and the one that it would most likely group by.
    columns: dict[str, str] = field(default_factory=dict)
    group_key: str | None = None


class Sample(Struct, frozen=True):
    """The first rows of one table or stage."""

    name: str
    type: str
    columns: dict[str, str]
    # Values are text, and long ones are shortened.
    rows: list[list[str | None]]
    # Whether the sample was built from only the first rows of a table in another database.
    is_partial: bool
