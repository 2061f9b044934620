"""What a check of rows against rules has found."""

from collections.abc import Iterable

from msgspec import Struct


class BrokenRule(Struct, frozen=True):
    # This quotes no row, so it may go into messages and notifications.
    fault: str
    # Some values of some rows that break the rule. These are only for those who may read rows.
    columns: list[str] = []
    rows: list[list[str | None]] = []


def summary(broken: Iterable[BrokenRule]) -> str:
    return "; ".join(rule.fault for rule in broken)
