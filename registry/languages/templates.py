"""The placeholders of SQL pipelines and jobs, such as `{{ run.day }}`.

In SQL, a value always ends up inside a string constant, so it can never become code.
"""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from uuid import uuid4

from registry.errors import suggest
from registry.languages.sql.lexing import BEFORE_CONTINUATION, POSTGRESQL, Piece, Syntax, TextError, grouped_pieces

PLACEHOLDER = re.compile(r"\{\{\s*+([A-Za-z_]\w*+(?:\.[\w-]++)++(?:\(\))?)\s*+\}\}")
FUNCTIONS = ("fn.today()", "fn.now()", "fn.uuid()")
# A value is None when it is not known yet, as when a declaration is checked before any run.
Values = Mapping[str, str | None]

# What replaces an unknown value after the name of a type, as in DATE '…', where NULL would be a syntax error.
_STAND_INS = {
    **dict.fromkeys(("date", "timestamp", "timestamptz"), "epoch"),
    **dict.fromkeys(("interval", "numeric", "json", "jsonb"), "1"),
    "time": "allballs",
    "uuid": "0" * 32,
}


def functions(now: datetime) -> dict[str, str]:
    """Return the values of the `fn.` placeholders."""
    now = now.astimezone(UTC)
    return dict(zip(FUNCTIONS, (now.date().isoformat(), now.isoformat(timespec="seconds"), str(uuid4())), strict=True))


def under(namespace: str, values: Mapping[str, str | None]) -> dict[str, str | None]:
    """Prefix each name with a namespace, as in `run.day`."""
    return {f"{namespace}.{name}": value for name, value in values.items()}


def names_in(text: str) -> list[str]:
    return PLACEHOLDER.findall(text)


def missing_value_message(name: str, known: Values) -> str:
    """Return the message for a placeholder that has no value."""
    namespace, _, key = name.partition(".")
    advice = {"run": f"; give it one with --set {key}=VALUE", "vars": "; declare it under vars"}.get(namespace, "")
    return f"{{{{ {name} }}}} has no value{suggest(name, [k for k in known if k.startswith(namespace)]) or advice}"


def _value(match: re.Match[str], values: Values, text: str, offset: int = 0) -> str | None:
    if match[1] not in values:
        raise TextError(missing_value_message(match[1], values), text, offset + match.start())
    return values[match[1]]


def fill(text: str, values: Values, escape: Callable[[str], str] = str) -> str:
    """Fill in the placeholders of plain text. Raises TextError."""
    return PLACEHOLDER.sub(lambda match: escape(_value(match, values, text) or ""), text)


def fill_sql(text: str, values: Values, syntax: Syntax = POSTGRESQL) -> str:
    """Fill in the placeholders of SQL, each of which stands alone or inside single quotes. Raises TextError."""
    if "{{" not in text:
        return text
    filled: list[str] = []
    for group in grouped_pieces(text, syntax):
        quoted = [piece for piece in group if piece.kind not in ("code", "comment")]
        matches = [(match, piece.start) for piece in quoted for match in PLACEHOLDER.finditer(piece.text)]
        if None in [_value(match, values, text, start) for match, start in matches]:
            # The line breaks stay, so that a later error has the right line.
            filled.append(_stand_in(filled[-1]) + "\n" * sum(piece.text.count("\n") for piece in group))
        else:
            filled += [
                piece.text if piece.kind == "comment" else _filled(piece, values, text, syntax) for piece in group
            ]
    return "".join(filled)


def without_values(text: str) -> str:
    """The SQL with a stand-in for each placeholder, so that it can be parsed before a run."""
    return fill_sql(text, dict.fromkeys(names_in(text)))


def _filled(piece: Piece, values: Values, text: str, syntax: Syntax) -> str:
    def replacement(match: re.Match[str]) -> str:
        value, before = _value(match, values, text, piece.start), piece.text[: match.start()]
        if piece.kind == "code" and syntax.escape_prefix and BEFORE_CONTINUATION.match(text, piece.start + match.end()):
            # The value would decide whether backslashes are escapes in that string.
            raise TextError(f"{match[0]} needs || before the string after it", text, piece.start + match.start())
        # To MySQL, two minus signs start a comment only if a space follows them.
        gap = "" if before.endswith("--") else " "
        if value is None:
            return gap + _stand_in(before).lstrip()
        if piece.kind == "code":
            escaped = _escaped(value)
            prefix = syntax.escape_prefix if "\\" in escaped else ""
            return f"{gap}{prefix}'{escaped}' "
        if piece.kind == "string":
            return value.replace("'", "''")
        if piece.kind == "escaped" and piece.text.endswith("'") and (len(before) - len(before.rstrip("\\"))) % 2 == 0:
            return _escaped(value)
        fault = f"{match[0]} is a value, so it must stand alone or between single quotes, and after no backslash"
        raise TextError(fault, text, piece.start + match.start())

    return PLACEHOLDER.sub(replacement, piece.text)


def _stand_in(before: str) -> str:
    word = "".join(re.findall(r"(\w+)\s*$", before[-100:])).lower()
    return f" '{_STAND_INS[word]}' " if word in _STAND_INS else " NULL "


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
