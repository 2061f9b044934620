"""Printing for people and for scripts. Users' text is never interpreted as markup or as an escape sequence."""

import re
import shutil
import sys
import textwrap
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


def would_ask(yes: bool) -> bool:
    """Whether `confirm` asks its question."""
    return not yes and sys.stdin.isatty() and sys.stdout.isatty()


def confirm(question: str, yes: bool) -> None:
    """Ask for confirmation, unless `yes` is set or there is no terminal."""
    if would_ask(yes):
        typer.confirm(printable(question), abort=True)


def shortened(text: str, characters: int) -> str:
    """Cut a text to this many characters, of which the last is then an ellipsis."""
    return text if len(text) <= characters else text[: characters - 1] + "…"


def cell(value: object) -> str:
    """Spell a value for people."""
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


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "RenderableType":
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        drawn.add_column(Text(printable(header)), overflow="fold")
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


def show_facts(rows: Iterable[tuple[str, object]]) -> None:
    """Print labels beside their values. Importing Rich for that would make `status` a tenth slower."""
    pairs = [(printable(label), cell(value)) for label, value in rows]
    indent = max(_width(label) for label, _ in pairs) + 2
    on_terminal = sys.stdout.isatty()
    room = max(20, shutil.get_terminal_size().columns - indent)
    for label, text in pairs:
        lines = text.split("\n")
        if on_terminal:
            lines = [part for line in lines for part in textwrap.wrap(line, room) or [""]]
        heading = (typer.style(label, bold=True) if on_terminal else label) + " " * (indent - _width(label))
        print("\n".join(f"{' ' * indent if n else heading}{line}".rstrip() for n, line in enumerate(lines)))


def _width(text: str) -> int:
    """The columns that a text takes on a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def listing(headers: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str) -> None:
    """Print one line for each row. Rich would take half a second to lay out a table of a thousand rows."""
    lines = [[cell(value).replace("\n", " ") for value in row] for row in [headers, *rows]]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    padded = ([text + " " * (width - _width(text)) for text, width in zip(line, widths, strict=True)] for line in lines)
    print("\n".join("  ".join(line).rstrip() for line in padded) if rows else if_empty)
