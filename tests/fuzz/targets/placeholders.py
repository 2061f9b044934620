"""The placeholders of prompts and of SQL. A value never becomes a placeholder, or code."""

from pathlib import Path

from registry.connectors.mysql import CONNECTOR as MYSQL
from registry.languages import placeholders, templates
from registry.languages.sql.lexing import POSTGRESQL, Syntax, TextError, pieces

EXAMPLES = [
    'Classify {{ subject }} and {{body}}, as {"a": {{ customer.first name }}}.\n{{{x}}}',
    "SELECT {{ run.day }}, 'a {{ vars.b }}''s', DATE '{{ fn.today() }}' -- {{ run.c }}\nFROM t",
    "SELECT E'\\\\{{ run.a }}\\n' /* {{ run.a }} */, $q$ x $q$, \"n\" FROM t WHERE a = {{run.a}}{{run.b}}",
    "SELECT E'a\\n'\n  '{{ run.a }}', `b` # c\n, '{{ run.b }}'",
]
WORDS = ["{{", "}}", "{{ run.a }}", "{{a}}", "E'", "''", "\\'", "--", "/*", "*/", "/*!", "$$", "U&", "'\n'", "a."]
# Each has the word `leak` after something that could end a string or a comment.
_VALUES = ["' leak", "\\' leak \\", "\n leak\r leak", '*/ leak $$ leak $q$ leak " leak ` leak', "{{ run.a }} leak"]


def check(text: str, folder: Path) -> None:
    _check_prompt(text)
    names = templates.names_in(text)
    assert templates.fill(text, dict.fromkeys(names, "{{ a.b }}")).count("{{ a.b }}") >= len(names)
    for syntax in POSTGRESQL, MYSQL.SYNTAX:
        for value in [None, *_VALUES]:
            _check_sql(text, dict.fromkeys(names, value), syntax)


def _check_prompt(text: str) -> None:
    names = placeholders.placeholders(text)
    parts = list(placeholders.split_at(text, set(names)))
    assert "".join(part for part, _ in parts) == text
    filled = placeholders.substitute(text, lambda name: f"\\1{{{{{name}}}}}")
    assert filled == "".join(part if name is None else f"\\1{{{{{name}}}}}" for part, name in parts)
    assert placeholders.before_placeholders(text) == (parts[0][0] if names else None)


def _check_sql(text: str, values: templates.Values, syntax: Syntax) -> None:
    try:
        filled = templates.fill_sql(text, values, syntax)
    except TextError:
        return
    if filled != text:
        outside_strings = [piece for piece in pieces(filled, 0, syntax) if piece.kind not in ("string", "escaped")]
        assert not any("leak" in piece.text for piece in outside_strings), filled
