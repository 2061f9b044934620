"""The columns of a recipe that SQL expressions compute. Their fields are stored with each plan."""

from msgspec import Struct


class Formula(Struct, frozen=True):
    """A column that a SQL expression computes."""

    column: str
    type: str
    sql: str
    # The expression's type before it is cast to the column's, and whether that cast can round a value.
    natural_type: str
    is_narrowed: bool


class Period(Struct, frozen=True):
    """The unit, such as a day, to which a rollup's key truncates a time."""

    unit: str
    timezone: str


class GroupKey(Formula, frozen=True):
    """One of the columns that a rollup groups by."""

    is_nullable: bool
    base: str
    # Set if an index on this column of the source could find a group's rows.
    source_column: str | None
    period: Period | None

    @property
    def is_enum_label(self) -> bool:
        """Whether the key is an enum, which the target holds as text."""
        return self.base == "enum" and self.type == "text"

    @property
    def grouped_by(self) -> str:
        """The key's SQL for GROUP BY. It includes the enum itself, which a measure may name outside an aggregate."""
        return f"{self.sql}, {self.sql.removesuffix('::text')}" if self.is_enum_label else self.sql
