"""The layout and the types of text files. No row is lost without a word, and a typed value keeps what it says."""

import csv
import io
import json
import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from registry.errors import RowmillError
from registry.files.notations import NULL_MARKERS
from tests.harness.files import read

# A text with `¦` is the values of one column, one that starts with a bracket is JSON, and any other is CSV.
EXAMPLES = [
    'Orders\n\nid,name,usd\n1,"a ""b""\nc",2.50\n2,d,\nTotal,,2.50\nSource: the shop,,\n',
    "sep=;\r\nTag;Menge\r\n14.03.2025;1.234,50\r\n15.03.2025;7\r\n",
    'name\tn\nAda\t1\n"Bo\t2\nTotal\t3\n',
    "name, n,\nAda, 4,\nBo, 5,\nTotal, 9,\n",
    "tags\na|b\nb|a\n",
    '[{"a": 1, "b": "x\\n"}, {"a": 2.50, "b": "2025-03-14", "c": [{"d": null}]}]',
    '{"a": 12345678901234567890, "b": true}\n{"a": NaN, "c": "NaN"}\n',
    *("1¦-20¦NA", "1,234.50¦(7.25)¦7.25-", "1.234,5¦1 000,25¦\u22123", "1e+5¦.5¦NaN", "true¦FALSE", "007¦10.0.0.1"),
    *("2025-03-14¦2025-03-14 10:30:00.5", "3/14/25¦14-Mar-25", "2025-03-14T10:30Z¦Mar 14, 2025 1:30 pm +01"),
]
WORDS = [
    "Total",
    "Average",
    "NULL",
    '""',
    '"\n',
    "sep=",
    "\r\n",
    "'=",
    ",000",
    ".000",
    "e5",
    "inf",
    r"\u0000",
    r"\ud800",
]


def check(text: str, folder: Path) -> None:
    with suppress(RowmillError):
        if "¦" in text:
            _check_column(text.split("¦"), folder)
        elif text.startswith(("[", "{")):
            _check_json(text, folder)
        else:
            found = read(folder, text)
            assert all(len(row) == len(found.types) for row in found.rows)
            assert all(0 < len(name.encode()) < 64 for name in found.types)


def _check_column(values: list[str], folder: Path) -> None:
    csv.writer(file := io.StringIO()).writerows([("k", "v"), *(("a", value) for value in values)])
    found = read(folder, file.getvalue(), separator=",", skip_rows=0, keep_apostrophes=True)
    for value, (_, loaded) in zip(values, found.rows, strict=True):
        if found.types["v"] == "text":
            assert loaded == value
        elif not loaded:
            assert value.strip() in ("", *NULL_MARKERS)
        else:
            assert re.sub(r"\D", "", loaded) == re.sub(r"\D", "", value)
            if found.types["v"] in ("bigint", "numeric"):
                assert Decimal(loaded).is_signed() == bool(re.search(r"^[-(\u2212]|-$", value.strip()))
                assert not re.match(r"-?0\d", loaded.strip()), "a leading zero would be lost"


def _check_json(text: str, folder: Path) -> None:
    is_array = text.startswith("[")
    found = read(folder, text, "f.json" if is_array else "f.jsonl")
    try:
        records = json.loads(text if is_array else f"[{','.join(text.strip().splitlines())}]", parse_float=Decimal)
    except ValueError:
        return
    assert len(found.rows) == len(records)
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) != len(found.types):
        return
    for record, row in zip(records, found.rows, strict=True):
        for value, type_, loaded in zip(map(record.get, names), found.types.values(), row, strict=True):
            if type(value) is str and type_ != "jsonb":
                assert loaded == value
            elif type(value) in (int, Decimal):
                assert Decimal(loaded) == value
