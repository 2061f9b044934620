"""The part of a recipe that says which of a group's members are read. Its fields are stored with each plan."""

from msgspec import Struct

from registry.db.statements import quoted


class Order(Struct, frozen=True):
    """One term of the order in which a group's members are chosen."""

    column: str
    descending: bool
    # Set if the column holds an enum's labels as text. They are then sorted in the enum's order.
    own_type: str | None = None

    @property
    def value(self) -> str:
        """The value to sort by, as SQL over the row `s`."""
        return f"s.{quoted(self.column)}::{self.own_type}" if self.own_type else f"s.{quoted(self.column)}"


class MemberSelection(Struct, frozen=True):
    """Which of a group's members the transform reads."""

    prefer: str | None
    order_by: list[Order]
    limit: int | None
    characters: int
