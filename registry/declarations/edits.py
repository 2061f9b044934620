"""Listing the differences between two versions of a declaration."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct


class Edit(Struct, frozen=True):
    """One field that differs."""

    # The field's path, such as `transform.outputs[topic].type`.
    member: str
    # None where the field is absent.
    before: Any
    after: Any


def edits(before: Any, after: Any, path: str = "") -> Iterator[Edit]:
    """Yield the smallest fields that differ. A list or mapping whose order has changed is one edit."""
    old, new = _parts(before), _parts(after)
    if old is None or new is None or type(before) is not type(after) or _is_reordered(path, old, new):
        # Mappings that differ only in their order compare as equal.
        if before != after or old is not None:
            yield Edit(path.lstrip("."), before, after)
        return
    for name in old | new:
        yield from edits(old.get(name), new.get(name), path + name)


def _parts(value: Any) -> dict[str, Any] | None:
    """Return a value's children by their path suffix, or None if the value is compared as a whole.

    Outputs and measures are listed by name, so that adding one does not seem to change those after it.
    """
    if isinstance(value, dict):
        return {f".{name}": item for name, item in value.items()}
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        return None
    named = {
        f"[{item.get('name') or item.get('column') or item.get('table') or n}]": item for n, item in enumerate(value)
    }
    return named if len(named) == len(value) else None


def _is_reordered(path: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    is_ordered = path.endswith(".inputs") or any(name.startswith("[") for name in old)
    return is_ordered and [name for name in old if name in new] != [name for name in new if name in old]
