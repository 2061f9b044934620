"""`{{ run.day }}` and its like. In SQL a value always ends up inside a string constant, so it can never be code."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from uuid import uuid4

from registry.errors import suggest
from registry.languages.sql.lexing import Flaw, Piece, pieces

PLACEHOLDER = re.compile(r"\{\{\s*+([A-Za-z_]\w*+(?:\.[\w-]++)++(?:\(\))?)\s*+\}\}")
FUNCTIONS = ("fn.today()", "fn.now()", "fn.uuid()")
# None stands in for a value that a check without rows can do without.
Values = Mapping[str, str | None]

# After the name of a type, as in DATE '…', only a constant of that type can stand in.
_STAND_INS = {
    **dict.fromkeys(("date", "timestamp", "timestamptz"), "epoch"),
    **dict.fromkeys(("interval", "numeric", "json", "jsonb"), "1"),
    "time": "allballs",
    "uuid": "0" * 32,
}


def functions(now: datetime) -> dict[str, str]:
    now = now.astimezone(UTC)
    return dict(zip(FUNCTIONS, (now.date().isoformat(), now.isoformat(timespec="seconds"), str(uuid4())), strict=True))


def under(namespace: str, values: Mapping[str, str | None]) -> dict[str, str | None]:
    return {f"{namespace}.{name}": value for name, value in values.items()}


def names_in(text: str) -> list[str]:
    return PLACEHOLDER.findall(text)


def lacks(name: str, known: Values) -> str:
    space, _, member = name.partition(".")
    advice = {"run": f"; give it one with --set {member}=VALUE", "vars": "; declare it under vars"}.get(space, "")
    return f"{{{{ {name} }}}} has no value{suggest(name, [k for k in known if k.startswith(space)]) or advice}"


def _value(found: re.Match[str], values: Values, text: str, offset: int = 0) -> str | None:
    if found[1] not in values:
        raise Flaw(lacks(found[1], values), text, offset + found.start())
    return values[found[1]]


def fill(text: str, values: Values, escape: Callable[[str], str] = str) -> str:
    """For plain text. Raises Flaw."""
    return PLACEHOLDER.sub(lambda found: escape(_value(found, values, text) or ""), text)


def fill_sql(text: str, values: Values, *, mysql: bool = False) -> str:
    """A placeholder may stand alone, or inside single quotes. Raises Flaw."""
    filled: list[str] = []
    for piece in pieces(text, mysql=mysql) if "{{" in text else [Piece("comment", 0, text)]:
        found = [] if piece.kind == "comment" else list(PLACEHOLDER.finditer(piece.text))
        if piece.kind != "code" and None in [_value(each, values, text, piece.start) for each in found]:
            filled.append(_stand_in(filled[-1]))
        else:
            filled.append(_filled(piece, values, text, mysql) if found else piece.text)
    return "".join(filled)


def _filled(piece: Piece, values: Values, text: str, mysql: bool) -> str:
    def replacement(found: re.Match[str]) -> str:
        value, before = _value(found, values, text, piece.start), piece.text[: found.start()]
        if value is None:
            return _stand_in(before)
        if piece.kind == "code":
            return f" '{_escaped(value)}' " if mysql or "\\" not in _escaped(value) else f" E'{_escaped(value)}' "
        if piece.kind == "string":
            return value.replace("'", "''")
        if piece.kind == "escaped" and piece.text.endswith("'") and (len(before) - len(before.rstrip("\\"))) % 2 == 0:
            return _escaped(value)
        fault = f"{found[0]} is a value, so it must stand alone or between single quotes, and after no backslash"
        raise Flaw(fault, text, piece.start + found.start())

    return PLACEHOLDER.sub(replacement, piece.text)


def _stand_in(before: str) -> str:
    word = "".join(re.findall(r"(\w+)\s*$", before[-100:])).lower()
    return f" '{_STAND_INS[word]}' " if word in _STAND_INS else " NULL "


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
