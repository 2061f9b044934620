"""The schema that a model is given, and the reading and refining of its answer."""

import gc
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from registry.db.columns import Shape
from registry.db.statements import as_json
from registry.languages import jsonata
from registry.plans.recipes import Output
from registry.transforms.chat.answers import ReplyReader, answer_schema, packed_schema
from registry.transforms.per_row.answers import BadAnswer, Refiner, parse_json

TEXT, INTEGER = Shape("text"), Shape("integer", magnitude_below=2**15)


def output(shape=TEXT, column="a", **members):
    return Output(column, "", shape, **members)


@pytest.mark.parametrize(
    ("declared", "schema"),
    [
        (output(description="Why"), {"type": "string", "description": "Why"}),
        (output(INTEGER, values=[1, 2]), {"type": "integer", "enum": [1, 2]}),
        (output(Shape("date")), {"type": "string", "format": "date"}),
        (output(Shape("text", max_length=9)), {"type": "string", "description": "(At most 9 characters.)"}),
        (output(Shape("json")), {"type": "string", "description": "(JSON, written as a string.)"}),
        (output(Shape("boolean"), nullable=True), {"anyOf": [{"type": "boolean"}, {"type": "null"}]}),
        (output(Shape("text", True, labels=["x"])), {"type": "array", "items": {"type": "string", "enum": ["x"]}}),
    ],
)
def test_a_field_follows_its_column(declared, schema):
    assert answer_schema([declared])["properties"] == {"a": schema}


def test_a_schema_is_closed_and_keeps_the_order_of_the_outputs():
    result = packed_schema([output(column="z"), output(column="a")])["properties"]["results"]["items"]
    assert list(result["properties"]) == result["required"] == ["id", "z", "a"]
    assert result["additionalProperties"] is False


@pytest.mark.parametrize("form", ["{}", " {}\n", "```json\n{}\n```", "<think>Is it [1]?</think>\n```\n{}```"])
def test_json_is_found_in_its_usual_wrappings(form):
    assert parse_json(form.format('{"a": 0.10}')) == {"a": Decimal("0.10")}


@pytest.mark.parametrize(
    "text", ["", 'Sure: {"a": 1}', '{"a": 1', '{"a": NaN}', "1e" + "9" * 30, pytest.param("[" * 10**5, id="deep")]
)
def test_anything_else_is_not_json(text):
    with pytest.raises(BadAnswer, match="it is not JSON"):
        parse_json(text)


def test_an_answer_is_read_in_order_with_all_its_faults():
    reader = ReplyReader([output(values=["Yes", "No"]), output(INTEGER, "b"), output(column="c", nullable=True)])
    fields = reader.read({"c": None, "extra": 1, "b": "2", "a": " yes"})
    assert list(fields.items()) == [("a", "Yes"), ("b", 2), ("c", None)]
    with pytest.raises(BadAnswer, match=r"^a should be one of Yes, No; b should be a whole number; c is missing$"):
        reader.read({"a": "maybe", "b": 1.5})
    with pytest.raises(BadAnswer, match="not a JSON object"):
        reader.read([])


def test_values_that_differ_only_in_case_are_not_guessed_at():
    reader = ReplyReader([output(values=["us", "US"])])
    assert reader.read({"a": "US"}) == {"a": "US"}
    with pytest.raises(BadAnswer, match="should be one of us, US"):
        reader.read({"a": "Us"})


@pytest.mark.parametrize(
    ("declared", "answer", "value"),
    [
        (output(jsonata="$uppercase(a) & b"), "x", "X!"),
        (output(INTEGER, jsonata="$min([a, 100])"), 10**6, 100),
        (output(Shape("integer"), jsonata="a"), 2**60 + 1, 2**60 + 1),
        (output(Shape("text", True), jsonata="a[$ != 'x']"), ["x", "y"], ["y"]),
        (output(jsonata="nothing", nullable=True), "x", None),
        (output(Shape("json")), '{"k": 1}', {"k": 1}),
        (output(Shape("json", True)), ['{"k": 1}'], [{"k": 1}]),
    ],
)
def test_an_answer_is_refined(declared, answer, value):
    outputs = [declared, output(column="b")]
    assert Refiner(outputs)(ReplyReader(outputs).read({"a": answer, "b": "!"})) == [value, "!"]


@pytest.mark.parametrize("expression", ["a * 1000000", "a / 0", "nothing", "$error('no')"])
def test_a_refined_value_is_checked_too(expression):
    with pytest.raises(BadAnswer, match="a, refined by JSONata"):
        Refiner([output(INTEGER, jsonata=expression)])({"a": 1})


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("($f := function($n) { $f($n + 1) }; $f(1))", "timeout"),
        ("($f := function($n) { 1 + $f($n + 1) }; $f(1))", "Stack overflow"),
        ("[1..9000000]", "maximum sequence length"),
        ("$pad('x', 2000000)", "$pad is limited"),
        ("$eval('1')", "may not call $eval()"),
        pytest.param("(" * 2000 + "1" + ")" * 2000, "nesting depth", id="deep"),
        pytest.param("1" + " " * 10_000, "is longer than 10,000 characters", id="long"),
    ],
)
def test_jsonata_is_bounded(monkeypatch, expression, message):
    monkeypatch.setattr(jsonata, "TIMEOUT_MS", 20 if message == "timeout" else 60_000)
    with pytest.raises(ValueError, match=re.escape(message)):
        jsonata.Expression(expression)({})


def test_the_bounded_pad_still_pads():
    assert jsonata.Expression("[$pad('x', 4, 'ab'), $pad('x', -2), $pad('long', 2)]")({}) == ["xaba", " x", "long"]


def test_an_expression_may_be_used_and_freed_by_another_thread(monkeypatch):
    complaints = []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    cycle = [jsonata.Expression("a + 1")]
    cycle.append(cycle)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(cycle[0], {"a": 1}).result() == 2
        del cycle
        other.submit(gc.collect).result()
    assert not complaints


def test_the_error_of_an_expression_may_be_freed_by_another_thread(monkeypatch):
    complaints = []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    with ThreadPoolExecutor(1) as other:
        failure = other.submit(jsonata.Expression("a + 1"), {"a": "text"}).exception()
    assert isinstance(failure, ValueError)
    del failure
    gc.collect()
    assert not complaints


def test_a_process_ends_quietly_while_a_thread_that_used_an_expression_still_runs():
    program = """
import threading
from registry.languages import jsonata
used = threading.Event()
def use():
    assert jsonata.Expression("a + 1")({"a": 1}) == 2
    used.set()
    threading.Event().wait()
threading.Thread(target=use, daemon=True).start()
assert used.wait(60)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("text", ["4,", "plain", "", "null"])
def test_text_that_is_not_a_json_value_is_never_stored_in_a_json_column(text):
    outputs = [output(Shape("json"))]
    with pytest.raises(BadAnswer, match=r"^a should"):
        ReplyReader(outputs).read({"a": text})
    # An earlier release stored such answers.
    with pytest.raises(BadAnswer, match="give the output a schema"):
        Refiner(outputs)({"a": text})


def test_the_schema_of_a_json_column_without_one_keeps_its_bytes():
    """They are part of the hash under which answers are stored."""
    outputs = [output(Shape("json"), description="Why"), output(Shape("json", array=True), "b", nullable=True)]
    assert as_json(answer_schema(outputs)["properties"]) == (
        '{"a":{"type":"string","description":"Why (JSON, written as a string.)"},'
        '"b":{"anyOf":[{"type":"array","items":{"type":"string"}},{"type":"null"}],'
        '"description":"(JSON, written as a string.)"}}'
    )


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "a should have at least 1 item,"),
        ([{"n": 1}] * 3, "a should have at most 2 items, and has 3"),
        ([{"n": 0}], "a holds an object whose n should be at least 1"),
        ([{"m": 1}], "a holds an object without n"),
        (["x"], "a should hold an object with n"),
    ],
)
def test_a_list_of_records_is_checked_item_by_item(items, message):
    fields = [output(INTEGER, "n", minimum=1)]
    reader = ReplyReader([output(Shape("json", array=True), min_items=1, max_items=2, fields=fields)])
    assert reader.read({"a": [{"n": "2", "other": 1}]}) == {"a": [{"n": 2}]}
    with pytest.raises(BadAnswer, match=message):
        reader.read({"a": items})
