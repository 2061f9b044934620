"""Ordering things that depend on each other, and refusing a loop among them."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter


def in_order(needs: Mapping[str, Iterable[str]], refusal: Callable[[list[str]], Exception]) -> list[str]:
    """Return every name after the names that it needs.

    If there is a loop, this raises `refusal(loop)`. Each name in `loop` is needed by the next, and the first name is
    repeated at the end.
    """
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise refusal(error.args[1]) from None


def feeding_message(names: Iterable[str]) -> str:
    return f"these pipelines would feed each other in a loop: {', '.join(names)}"
