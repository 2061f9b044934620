"""Checking a function without running it, and converting its arguments and results."""

import json
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, time
from decimal import Decimal
from enum import Enum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.declarations.follow import Declaration
from registry.errors import Invalid, RowmillError
from registry.transforms.python import checking, values

RULES = """
from os import system
from .other import helper
raise SystemExit("checking must not run this")
def score(body, *, weight=1): ...
if True:
    async def fetch(**inputs): ...
@helper
def wrapped(unrelated): ...
"""


@pytest.fixture
def package(write):
    write("shop_rules/__init__.py", "")
    write("shop_rules/nested/rules.py", RULES)
    write("shop_rules/broken.py", "\ndef score(:\n")
    write("shop_rules/starred.py", "from .other import *")


@pytest.mark.parametrize(
    "reference",
    [
        *(f"shop_rules.nested.rules:{name}" for name in ("score", "fetch", "wrapped", "helper")),
        "shop_rules.starred:any",
    ],
)
def test_a_function_that_may_fit_is_accepted(package, reference):
    checking.check(reference, ["shop_rules"], ["body"])
    assert checking.is_installed(reference)


@pytest.mark.parametrize(
    ("reference", "arguments", "message"),
    [
        ("os:system", ["body"], 'does not list the package of os; add "os"'),
        ("shop_rules_2.rules:score", ["body"], "does not list.*shop_rules"),
        ("shop_rules.nested.rule:score", ["body"], "shop_rules.nested has no module rule.*rules"),
        ("shop_rules.nested.rules:scor", ["body"], "has no function scor.*score"),
        ("shop_rules.nested.rules:system", ["command"], "system comes from os"),
        ("shop_rules.nested.rules:score", ["text"], r"score\(body, weight\) does not fit the inputs, which are text"),
        ("shop_rules.nested.rules:score", ["body", "title"], "unexpected keyword argument 'title'"),
        ("shop_rules.broken:score", ["body"], r"broken\.py, line 2"),
    ],
)
def test_a_function_that_cannot_fit_is_refused(package, reference, arguments, message):
    with pytest.raises(RowmillError, match=message):
        checking.check(reference, ["shop_rules"], arguments)


def test_a_package_that_is_not_here_is_left_to_the_workers():
    checking.check("only_on_workers.rules:score", ["only_on_workers"], ["body"])
    assert not checking.is_installed("only_on_workers.rules:score")


@pytest.mark.parametrize(
    ("fields", "at"),
    [
        ({"transform": {"function": "rules.score"}}, ("transform", "function")),
        ({"transform": {"function": "rules:os.system"}}, ("transform", "function")),
        ({"transform": {"prompt": "{{body}}"}}, ("transform", "prompt")),
        ({"transform": {"type": "llm", "version": 2}}, ("transform", "version")),
        ({"budget": {"usd": 5}}, ("budget", "usd")),
        ({"advanced": {"rows_per_call": 5}}, ("advanced", "rows_per_call")),
        ({"trigger": {"kind": "group", "group_by": "a", "ready_when": {"idle": "1m"}}}, ("trigger", "kind")),
    ],
)
def test_a_field_that_does_not_fit_is_named(fields, at):
    transform = {"type": "python"} | fields.get("transform", {})
    with pytest.raises(Invalid) as raised:
        Declaration.parse({"name": "p", "kind": "enrich", "target": "t"} | fields | {"transform": transform})
    assert [problem.at for problem in raised.value.problems] == [at]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.one_of(
        st.tuples(st.just("text"), st.none() | st.text()),
        st.tuples(st.just("numeric(30,10)"), st.decimals(allow_nan=False, allow_infinity=False, places=10)),
        st.tuples(st.just("double precision"), st.floats(allow_nan=False, allow_infinity=False)),
        st.tuples(st.just("timestamp(6) with time zone"), st.datetimes(timezones=st.just(UTC))),
        st.tuples(st.just("date[]"), st.lists(st.none() | st.dates())),
        st.tuples(st.just("time without time zone"), st.times()),
        st.tuples(st.just("uuid"), st.uuids()),
        st.tuples(st.just("bytea"), st.binary()),
    )
)
def test_a_returned_value_reads_back_as_the_same_argument(typed):
    type_, value = typed
    line = values.encoded(values.result_fields({"it": value}))
    read = values.ArgumentReader({"it": type_})(line)["it"]
    assert (read, type(read), b"\n" in line) == (value, type(value), False)


def test_a_result_may_be_a_record_of_any_common_kind():
    @dataclass
    class Result:
        tier: Enum
        span: tuple

    result = Result(Enum("Tier", {"HOT": "hot"}).HOT, namedtuple("Span", "day at")(date(2025, 1, 31), time(9)))
    expected = {"tier": "hot", "span": {"day": "2025-01-31", "at": "09:00:00"}}
    assert json.loads(values.encoded(values.result_fields(result))) == expected


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned None"),
        (3, "type int"),
        ({"a": [float("nan")]}, "no finite number"),
        ({"a": Decimal("Infinity")}, "no finite number"),
        ({"a": object()}, "type object"),
    ],
)
def test_a_result_that_no_column_can_store_is_refused(result, message):
    with pytest.raises(ValueError, match=message):
        values.result_fields(result)
