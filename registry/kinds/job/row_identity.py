"""How a step recognizes a row that it has given before."""

from collections.abc import Sequence

from registry.db.statements import comma_separated, quoted


def identity(columns: Sequence[str]) -> str:
    """SQL for a digest of these columns of the row `s`."""
    return f"md5(ROW({comma_separated(f's.{quoted(column)}' for column in columns)})::text)::uuid"
