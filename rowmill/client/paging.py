"""Keyset paging, for the client, the API, the command line and the console alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class PageCursor(NamedTuple):
    """How a list is paged: the operation's `argument` takes this `field` of the previous page's last item."""

    argument: str
    field: str

    def next_page(self, items: Sequence[Any], limit: int) -> dict[str, Any] | None:
        """Return the argument that fetches the page after `items`, or None if their page is not full."""
        if len(items) < limit:
            return None
        position = getattr(items[-1], self.field)
        # `before` takes an id. `after` takes text, also for a group's key of another type.
        return {self.argument: position if self.argument == "before" else str(position)}

    def every(self, fetch: Callable[..., Sequence[T]], arguments: Mapping[str, Any], limit: int) -> Iterator[T]:
        """Yield the items of all pages. `fetch` is called for each page, with `arguments` as keywords."""
        position: dict[str, Any] | None = {}
        while position is not None:
            items = fetch(**{**arguments, "limit": limit, **position})
            yield from items
            position = self.next_page(items, limit)
