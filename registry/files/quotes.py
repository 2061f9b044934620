"""Finds out whether double quotes enclose the values of a CSV or TSV file, and refuses quotes that do not pair up."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pyarrow as pa
from pyarrow import compute

from registry.errors import RowmillError
from registry.files.margins import Top
from registry.files.sheets import Source

MAX_ROW_BYTES = 4 << 20
ROW_TOO_LONG = f"a row is longer than {MAX_ROW_BYTES >> 20} MB, or a quote is never closed"

_BLOCK_CHARACTERS = 1 << 20
_OPEN_QUOTE = r'"(?:[^"]|"")*+'
_QUOTE_ADVICE = "add --no-quotes if quotes are part of the values, or --quotes if they enclose values"


def tabs_have_quotes(source: Source, top: Top) -> bool:
    """Whether a TSV file quotes its values. Spreadsheets do, and most other programs do not.

    If it does not, a value that starts with a quote would swallow the rows up to the next quote.
    """
    tabs, is_literal, unclosed = len(top.headings) - 1, False, None
    with source.path.open(encoding=source.encoding) as file:
        for number, line in enumerate(islice(file, top.lines, None), top.lines + 1):
            if line.count("\t") != tabs and not line.isspace():
                return True
            if '"' not in line:
                continue
            for value in line.rstrip("\n").split("\t"):
                if re.fullmatch(_OPEN_QUOTE, value):
                    unclosed = unclosed or number
                elif value.startswith('"') and not re.fullmatch(f'{_OPEN_QUOTE}"', value):
                    # After a quote that is still open, this may be the last line of that value.
                    is_literal = is_literal or not unclosed
    if unclosed and not is_literal:
        raise RowmillError(
            f"a quote on line {unclosed:,} would join rows that are complete without it; {_QUOTE_ADVICE}"
        )
    return not is_literal


def check(source: Source, separator: str, top: Top) -> None:
    """Refuse a quote that is never closed, and, unless --quotes is given, text after a closing quote.

    pyarrow reports neither. It drops the quotes, and joins all rows between them into one value.
    """
    end = rf"\x{ord(separator):02x}\n"
    after_quote = f'(?:[^"{end}][^{end}]*)?' if source.options.quotes else " *"
    # Values that are well formed, each with the separator or the line break that follows it.
    values = f'^(?:(?:"(?:[^"]|"")*"{after_quote}|[^"{end}][^{end}]*)?[{end}])*'
    # The number of the line on which a quote opened that is still open.
    opened: int | None = None
    for line, block in _read_ahead(_blocks(source, top.lines)):
        source.on_unpacked(0)
        if '"' not in block:
            continue
        text = f'"{block}' if opened else block
        # pyarrow's patterns are much faster than Python's, which are needed only to find a position.
        if compute.match_substring_regex(pa.array([text]), f"{values}$")[0].as_py():
            opened = None
            continue
        start = re.match(f"{values}+", text).end()  # type: ignore[union-attr]
        stop = re.compile(_OPEN_QUOTE).match(text, start).end()  # type: ignore[union-attr]
        if stop < len(text):
            line += text.count("\n", 0, stop)
            raise RowmillError(f"line {line:,} has text after a closing quote; {_QUOTE_ADVICE}")
        if start or not opened:
            opened = line + text.count("\n", 0, start)
    if opened:
        raise RowmillError(f"a quote is never closed; it opens on line {opened:,}; add --no-quotes if it is text")


def _read_ahead(blocks: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Read the next block in a thread while this one is checked, which takes about as long."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while block := coming.result():
            coming = thread.submit(next, blocks, None)
            yield block


def _blocks(source: Source, skipped_lines: int) -> Iterator[tuple[int, str]]:
    """Yield some whole lines at a time, with the number of the first."""
    with source.path.open(encoding=source.encoding) as file:
        for _ in range(skipped_lines):
            file.readline(MAX_ROW_BYTES)
        line = skipped_lines + 1
        while block := file.read(_BLOCK_CHARACTERS):
            rest = file.readline(MAX_ROW_BYTES)
            if len(rest) == MAX_ROW_BYTES:
                raise RowmillError(ROW_TOO_LONG)
            block = (block.removeprefix("\ufeff") if line == 1 else block) + rest
            yield line, block if block.endswith("\n") else f"{block}\n"
            line += block.count("\n")
