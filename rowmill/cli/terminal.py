"""Printing for people and for scripts. Users' text is never interpreted as markup or as an escape sequence."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

import msgspec
import typer

from registry.db.statements import as_json

if TYPE_CHECKING:
    from rich.console import RenderableType

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_UNLIMITED_WIDTH = 100_000


def printable(text: str) -> str:
    """Escape control characters other than the newline."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), flush=True)


def tell(line: str) -> None:
    """Print a message that is not part of the command's result, on standard error."""
    print(printable(line), file=sys.stderr, flush=True)


def report(result: T, json: bool, for_people: Callable[[T], object]) -> None:
    """Print a result as JSON, or pass it to `for_people`."""
    if json:
        print(msgspec.json.format(as_json(result)))
    else:
        for_people(result)


def confirm(question: str, yes: bool) -> None:
    """Ask for confirmation, unless `yes` is set or there is no terminal."""
    if not yes and sys.stdin.isatty() and sys.stdout.isatty():
        typer.confirm(printable(question), abort=True)


def cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
        case dict() | list():
            return printable(as_json(value))
    return printable(str(value))


def table(headers: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> "RenderableType":
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=None, pad_edge=False, show_header=headers is not None, header_style="bold")
    for header in headers or ():
        drawn.add_column(Text(printable(header)), overflow="fold")
    if headers is None:
        drawn.add_column(style="bold", no_wrap=True)
        drawn.add_column(overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(cell(value)) for value in row))
    return drawn


def show(renderable: "RenderableType") -> None:
    from rich.console import Console

    # In a pipe, a row stays on one line.
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def listing(headers: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str) -> None:
    """Print one line for each row. Rich would take half a second to lay out a table of a thousand rows."""
    from rich.cells import cell_len

    lines = [[cell(value).replace("\n", " ") for value in row] for row in [headers, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        [text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)] for line in lines
    )
    print("\n".join("  ".join(line).rstrip() for line in padded) if rows else if_empty)
