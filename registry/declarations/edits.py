"""What differs between two versions of a declaration."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct


class Edit(Struct, frozen=True):
    member: str
    # None where the member is absent.
    before: Any
    after: Any


def edits(before: Any, after: Any, member: str = "") -> Iterator[Edit]:
    old, new = _parts(before), _parts(after)
    if old is None or new is None or type(before) is not type(after) or _is_reordered(member, old, new):
        yield from [Edit(member.lstrip("."), before, after)] * (before != after or old is not None)
        return
    for name in old | new:
        yield from edits(old.get(name), new.get(name), member + name)


def _parts(value: Any) -> dict[str, Any] | None:
    """Outputs and measures go by their names, so that adding one does not seem to change the rest."""
    if isinstance(value, dict):
        return {f".{name}": member for name, member in value.items()}
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return None
    named = {f"[{item.get('name') or item.get('column') or n}]": item for n, item in enumerate(value)}
    return named if len(named) == len(value) else None


def _is_reordered(member: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    is_ordered = member.endswith(".inputs") or any(name.startswith("[") for name in old)
    return is_ordered and [name for name in old if name in new] != [name for name in new if name in old]
