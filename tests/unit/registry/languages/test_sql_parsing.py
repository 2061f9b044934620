"""Rowmill's own parsers, on generated text. PostgreSQL itself says what a filled statement means."""

import re
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from registry.connectors.mysql import MySql
from registry.db.names import TableName
from registry.kinds.registered import parse_declaration
from registry.languages import placeholders, templates
from registry.languages.durations import parse_duration
from registry.languages.sql import lexing, scripts, selects
from registry.languages.sql.lexing import TextError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def soup(*words):
    return st.lists(st.sampled_from([*words, " ", "\n"]) | st.text(max_size=2), max_size=25).map("".join)


QUOTING = ("'", '"', "\\", "$$", "$a$", "--", "/*", "*/", ";", "E'", "`", "#", "{{ run.v }}", "{{", "}}")
VALUE = soup(*QUOTING).filter(lambda text: "\0" not in text)
HEADER = ("CREATE OR REFRESH ", "TABLE ", "SOURCE VIEW ", "KEY", "(", ")", ",", ".", " FROM ", " AS ", "t", "SELECT 1")


@seeded
@given(VALUE, st.sampled_from(["{{run.v}}", "'{{ run.v }}'", "E'{{ run.v }}'", "/* '/* */ */ {{ run.v }} -- '"]))
def test_a_value_comes_back_as_it_was(_fleet, value, place):
    with _fleet.db.transaction() as tx:
        found = tx.connection.execute(templates.fill_sql(f"SELECT $a$'$a$, {place}\n, 1", {"run.v": value})).fetchall()
    assert found == [("'", value, 1)]


@seeded
@given(soup(*QUOTING), VALUE, st.sampled_from([lexing.POSTGRESQL, MySql.SYNTAX]))
def test_a_value_adds_no_code_and_no_statement(text, value, syntax):
    def code(value):
        filled = templates.fill_sql(text, {"run.v": value}, syntax=syntax)
        return [piece.text for piece in lexing.pieces(filled, syntax=syntax) if piece.kind == "code"]

    try:
        expected = code("x")
    except TextError:
        return
    assert code(value) == expected


@seeded
@given(soup(*HEADER, *QUOTING))
def test_any_script_is_read_or_refused_with_a_line(text):
    for problem in parse_declaration({"name": "p", "kind": "sql", "sql": f"CREATE OR REFRESH {text}"}).missing_fields():
        assert problem.line is None or 1 <= problem.line <= text.count("\n") + 1


NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=8).filter(lambda n: n == n.strip())
GAPS = st.sampled_from([" ", "\n\t", " -- as; \n", "/* ; */"])


@seeded
@given(NAMES, st.lists(NAMES, min_size=1, max_size=3, unique=True), GAPS)
def test_a_header_gives_back_its_names(name, key, gap):
    def quoted(name):
        return TableName(None, name).sql

    words = [
        "create",
        "OR",
        "Refresh",
        "TABLE",
        quoted(name),
        "KEY",
        f"({f',{gap}'.join(map(quoted, key))})",
        "AS",
        "SELECT ';'",
    ]
    first, second = scripts.definitions(f"{gap.join(words)};{gap}" * 2, lambda _: False)
    assert (first.name.name, first.key, second.body) == (name, key, f"{gap}SELECT ';'")


@seeded
@given(soup("{{", "}}", "{", "}", '"', "body"), VALUE)
def test_a_prompt_loses_only_its_placeholders(prompt, value):
    around = placeholders.substitute(prompt, lambda _: "\0").split("\0")
    assume("\0" not in prompt)
    assert placeholders.substitute(prompt, lambda _: value) == value.join(around)
    assert re.fullmatch(r"\{\{[^{}]+\}\}".join(map(re.escape, around)), prompt)


@seeded
@given(soup("P", "T", "D", "H", "M", "S", "m", "d", "1", "0", ".", "9" * 30, "-"))
def test_any_duration_is_read_or_refused(text):
    with suppress(ValueError):
        assert parse_duration(text).total_seconds() > 0


@pytest.mark.parametrize(
    ("text", "tables"),
    [
        ("WITH a AS (SELECT * FROM a) SELECT * FROM a, s.a", ["s.a", "a"]),
        ("WITH RECURSIVE a AS (SELECT 1 UNION SELECT 1 FROM a) SELECT * FROM a", []),
        (
            'SELECT (SELECT 1 FROM "A"), extract(day FROM d) FROM A, unnest(x), LATERAL (SELECT 1 FROM b) c',
            ['"A"', "a", "b"],
        ),
        ("SELECT * FROM a WHERE x IS DISTINCT FROM b FOR UPDATE OF a", ["a"]),
        ("TABLE a", ["a"]),
        ("SELECT * FROM ONLY a UNION ALL TABLE b", ["a", "b"]),
    ],
)
def test_the_tables_that_a_select_names(text, tables):
    assert set(selects.parsed(text, (), None).tables) == set(map(TableName.parse, tables))


@pytest.mark.system
@pytest.mark.parametrize("unit", ["'", "/* ", "$a", "{{ a.", "CREATE OR REFRESH TABLE t KEY (a, ", "-- \n", "(", ";"])
def test_the_longest_script_of_any_kind_is_refused_and_does_not_hang(unit):
    script = ("CREATE OR REFRESH TABLE t AS " + unit * 200_000)[:200_000]
    assert parse_declaration({"name": "p", "kind": "sql", "sql": script}).missing_fields()
