"""What the console shows while a SQL pipeline or a job is being written."""

from msgspec import Struct

# A sample reads at most this many rows of a table in another database.
REMOTE_ROWS = 200


class OutlineNode(Struct, frozen=True):
    """A table, stage or step in the graph."""

    name: str
    type: str
    needs: list[str]
    reads: list[str]
    writes: str | None


class Outline(Struct, frozen=True):
    problems: list[str]
    parts: list[OutlineNode]
    # The values that a run needs.
    values: list[str]


class Sample(Struct, frozen=True):
    """The first rows of one table or stage."""

    name: str
    type: str
    columns: dict[str, str]
    # Values are text, and long ones are shortened.
    rows: list[list[str | None]]
    # Whether the sample was built from only the first rows of a table in another database.
    is_partial: bool
