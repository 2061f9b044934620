"""The inputs on which a parser once failed. With a long one, quadratic time would exceed the limit for a test."""

import pytest

from registry.connectors.mysql import MySql
from registry.errors import RowmillError
from registry.files.headings import column_names
from registry.files.margins import footer_length
from registry.languages import templates
from registry.languages.documents import read_documents, write_yaml
from registry.languages.durations import parse_duration
from registry.languages.sql import expressions, insert_select, lexing, scripts, selects
from registry.languages.sql.lexing import TextError
from registry.transforms.per_row.answers import BadAnswer, parse_json
from registry.transforms.per_row.values import BadValue, json_value
from tests.harness.files import read


@pytest.mark.parametrize(
    "text", ["a\x85b", "a\u2028 b", "a \u2029b\n", pytest.param("End.  " * 50 + "a", id="wrapped")]
)
def test_a_text_is_read_back_from_yaml_as_it_was_written(tmp_path, text):
    with (path := tmp_path / "a.yaml").open("w", encoding="utf-8") as file:
        write_yaml({text[:9]: [text], "b": text}, file)
    assert read_documents(path, {})[0].value == {text[:9]: [text], "b": text}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%YAML 1.3\n---\na: 1", "1.1 or 1.2"),
        ("a: 1\n%YAML 1.3\n---\n: 1", "1.1 or 1.2"),
        ("a: |\n  \n    b\n", "a.yaml:3: more indented"),
    ],
)
def test_yaml_on_which_the_library_fails_gets_one_message(tmp_path, text, message):
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(RowmillError, match=message):
        read_documents(path, {})


def test_a_rollup_must_insert_into_a_table():
    with pytest.raises(ValueError, match="the name of a table after INSERT INTO"):
        insert_select.parse_statement("INSERT INTO a$${b} (n) SELECT 1 FROM t")


def test_an_update_without_an_equals_sign_is_left_for_postgresql_to_refuse():
    assert selects.alterations("UPDATE b SET (x, 2), z = 3")[0].columns == ["x", "z"]


@pytest.mark.parametrize("text", ["SELECT d.$1.id", "SELECT 1 FROM :s.t"])
def test_a_parameter_in_a_name_is_left_for_postgresql_to_refuse(text):
    assert selects.parsed(text, (), 1).tables == []


def test_sql_that_doubles_the_work_with_each_level_is_refused(monkeypatch):
    monkeypatch.setattr(expressions, "_REREADS", 1000)
    for inner in "ARRAY[" * 25 + "1" + "]" * 25, "date(" * 25 + "1" + ")" * 25, "1 FROM a" + " JOIN b" * 40:
        with pytest.raises(TextError, match="nests too deeply"):
            selects.parsed(f"SELECT {inner}", (), 1)


def test_arrays_of_as_many_dimensions_as_postgresql_allows_are_parsed():
    assert expressions.parse_expression("ARRAY[" * 6 + "1, 2" + "]" * 6)


def test_an_unknown_statement_is_not_logged(caplog):
    with pytest.raises(TextError):
        selects.parsed("CREATE SECRET THING 'hunter2'", (), 1)
    assert "hunter2" not in caplog.text


def test_a_statement_is_read_without_searching_the_rest_of_its_script():
    assert next(lexing.pieces("a; b; c")).text == "a;"
    found = scripts.definitions("\nCREATE OR REFRESH TABLE a\nAS SELECT\n1;" * 3, lambda _: lexing.POSTGRESQL)
    assert [(each.line, each.body_line) for each in found] == [(2, 3), (5, 6), (8, 9)]


@pytest.mark.parametrize("gap", ["\n", " -- it's\n\n  -- b\n "])
def test_a_value_stays_inside_the_continuation_of_a_string_with_escapes(_fleet, gap):
    value = "\\', 2 --"
    filled = templates.fill_sql(f"SELECT E'a'{gap}'b'{gap}'{{{{ run.v }}}}', '\\'", {"run.v": value})
    with _fleet.db.transaction() as tx:
        assert tx.connection.execute(filled).fetchall() == [(f"ab{value}", "\\")]
    with pytest.raises(TextError, match=r"needs \|\| before the string"):
        templates.fill_sql(f"SELECT {{{{ run.v }}}}{gap}'b'", {"run.v": "a"})


@pytest.mark.parametrize(
    "string",
    [
        "E'a'\n'{{ run.v }}'",
        "E'{{ run.v }}'\n'it\\'s'",
        "'a' -- b\n'{{ run.v }}'\n'c'",
        "DATE '{{ run.v }}'\n'-01'",
        "'a\n{{ run.v }}\nb'",
    ],
)
def test_a_string_over_several_lines_gets_one_stand_in_and_keeps_its_lines(_fleet, string):
    checked = templates.without_values(f"SELECT {string}, 'next'")
    assert checked.count("\n") == string.count("\n")
    with _fleet.db.transaction() as tx:
        assert tx.connection.execute(checked).fetchone()[1:] == ("next",)


def test_a_string_with_escapes_that_never_ends_is_not_read_as_a_plain_one():
    with pytest.raises(TextError, match="this quote is never closed"):
        templates.fill_sql("SELECT E'{{ run.v }}\\'", {"run.v": "\\', 2 --"})


def test_a_value_after_two_minus_signs_starts_no_comment_in_mysql():
    assert templates.fill_sql("SELECT 1--{{ run.v }}", {"run.v": "2"}, MySql.SYNTAX) == "SELECT 1--'2' "


@pytest.mark.parametrize("filler", " a")
def test_a_code_fence_that_never_ends_is_refused(filler):
    with pytest.raises(BadAnswer):
        parse_json("```" + filler * 1_000_000)


@pytest.mark.parametrize("number", ["1e999999", "1e-16384", pytest.param("0." + "1" * 16_384, id="long")])
def test_json_with_a_number_that_postgresql_cannot_store_is_refused(number):
    with pytest.raises(BadValue, match="holds a number"):
        json_value(parse_json(f'{{"a": [{number}]}}'))
    assert json_value(parse_json(f'["{number.upper()}", 1e9999]'))


def test_a_marker_of_null_may_have_spaces_around_it(tmp_path):
    assert read(tmp_path, "a,n\nx,1\ny,NA \nz, \n").rows == [["x", "1"], ["y", ""], ["z", ""]]


@pytest.mark.parametrize("separator", '\xa0"')
def test_a_first_line_that_names_an_impossible_separator_is_refused(tmp_path, separator):
    with pytest.raises(RowmillError, match="name another with --separator"):
        read(tmp_path, f"sep={separator}\r\na;b\r\n1;2\r\n")


def test_a_last_row_with_many_spaces_is_no_note():
    assert footer_length([["1", "2"], ["ab" + " " * 1_000_000 + "!", ""]]) == 0


def test_many_equal_headings_are_numbered_around_the_names_that_are_taken():
    assert column_names(["a_3", *["a"] * 1400]) == ["a_3", "a", "a_2", *(f"a_{n}" for n in range(4, 1402))]


def test_a_duration_that_rounds_to_zero_is_refused():
    with pytest.raises(ValueError, match="above zero"):
        parse_duration("0.000000001s")


def test_a_code_with_leading_zeros_stays_text_after_a_typographic_minus(tmp_path):
    assert read(tmp_path, "a,n\nx,\u2212007\ny,10\n").rows == [["x", "\u2212007"], ["y", "10"]]


def test_an_empty_name_in_a_type_gets_the_message_of_any_bad_sql():
    with pytest.raises(TextError, match="cannot be parsed"):
        selects.parsed('SELECT CAST(n AS numeric(""5, 2))', (), 1)
    with pytest.raises(ValueError, match=r"^is not valid SQL$"):
        expressions.parse_expression('CAST(n AS numeric(""5, 2))')


def test_mysql_strings_between_minus_signs_are_read_in_one_pass():
    found = lexing.pieces("SELECT " + "'a'--" * 200_000 + "1", 0, MySql.SYNTAX)
    assert sum(piece.kind == "escaped" for piece in found) == 200_000
