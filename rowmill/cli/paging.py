"""Printing one page of a long list."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from rowmill.cli.terminal import report, tell
from rowmill.gateway.routes import cursor_of

T = TypeVar("T")


def report_page(
    operation: Callable[..., list[T]], items: Iterable[T], limit: int, json: bool, for_people: Callable[[list[T]], None]
) -> None:
    """Report the first `limit` of an operation's items. If more follow, name the option that shows them."""
    remaining = iter(items)
    page = list(islice(remaining, limit))
    report(page, json, for_people)
    if next(remaining, None) is not None:
        cursor = cursor_of(operation)
        tell(f"There are more; add --{cursor.argument} {getattr(page[-1], cursor.field)} for the next page.")
