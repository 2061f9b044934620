"""Turns a file's headings into the names of columns."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import count

from registry.db.names import MAX_NAME_BYTES
from registry.errors import RowmillError

MAX_COLUMNS = 1500
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_MAX_CHARACTER_BYTES = 4


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise RowmillError(f"it has {columns:,} columns, and the most is {MAX_COLUMNS:,}")


def column_names(headings: Sequence[str], existing: Collection[str] = ()) -> list[str]:
    """A distinct name for each heading. A repeated name gets a number, as in cost and cost_2.

    `existing` are the columns of the table that takes the rows. A heading stands for one that is spelled like it.
    """
    check_width(len(headings))
    by_spelling = {plain_name(column).rstrip("_"): column for column in existing}
    wanted = []
    for position, heading in enumerate(headings, 1):
        plain = plain_name(heading) or f"column_{position}"
        exact = [name for name in (heading, plain) if name in existing]
        wanted.append(exact[0] if exact else by_spelling.get(plain.rstrip("_"), plain))
    names, taken, numbers = list[str](), set(wanted), {name: count(2) for name in wanted}
    for name in wanted:
        if name in names:
            numbered = (_cut(name, MAX_NAME_BYTES - len(f"_{n}")).rstrip("_") + f"_{n}" for n in numbers[name])
            name = next(free for free in numbered if free not in taken)
            taken.add(name)
        names.append(name)
    return names


def plain_name(heading: str) -> str:
    """A name that SQL accepts without quotes: `Order ID` becomes order_id. Such a name stays as it is."""
    words = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", heading).lower()).lstrip("_")
    # A name that was cut may end in `_`, and must keep it when it comes back as a heading.
    if words == heading and MAX_NAME_BYTES - _MAX_CHARACTER_BYTES < len(words.encode()) <= MAX_NAME_BYTES:
        return words
    name = words.rstrip("_")
    return f"{name}_" if name in _SYSTEM_COLUMNS else _cut(name, MAX_NAME_BYTES)


def _cut(name: str, most_bytes: int) -> str:
    return name.encode()[:most_bytes].decode(errors="ignore")
