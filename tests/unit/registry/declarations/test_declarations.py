"""A draft may be incomplete, but never contradictory."""

from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.db.names import TableName
from registry.declarations.follow import Declaration
from registry.errors import Invalid, RowmillError
from registry.languages.days import parse_day
from registry.languages.durations import parse_duration

GROUP = {"kind": "group", "group_by": "chat", "ready_when": {"idle": "1m"}}
ASKING = {"model": "p/m", "outputs": [{"column": "a"}]}


def draft(**members):
    return Declaration.parse({"name": "n", "kind": "enrich", "target": "t"} | members)


def output(**members):
    return {"transform": {"outputs": [{"column": "a"} | members]}}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"measures": []}, "measures: has no meaning for kind: enrich"),
        ({"transform": {"type": "sql", "prompt": "{{a}}"}}, "transform.prompt: has no meaning for type: sql"),
        ({"kind": "enrichment"}, "kind: should be 'enrich' or 'aggregate', not 'enrichment'"),
        ({"name": None}, "name: is required"),
        ({"name": "a/b"}, "name: should be up to 100 letters"),
        ({"target": "a.b.c"}, "should be table or schema.table"),
        ({"target": "sales. notes"}, "has a space around a name"),
        ({"target": "é" * 32}, "is not a name of 1 to 63 bytes"),
        ({"trigger": {"cron": "*/5 * * *"}}, "five or six fields"),
        ({"trigger": {"timezone": "Europe/Berln"}}, "Europe/Berlin"),
        ({"trigger": {"kind": "change", "cron": "0 * * * * *"}}, "trigger.cron: has no meaning for kind: change"),
        ({"trigger": GROUP | {"group_by": None}}, "trigger.group_by: is required"),
        ({"trigger": GROUP | {"ready_when": {"cost_ceiling": 1}}}, "needs idle, signal or max_staleness"),
        ({"trigger": GROUP | {"ready_when": {"idle": 30}}}, "idle: '30' is not a duration"),
        ({"trigger": GROUP | {"ready_when": {"idle": "1m", "cost_ceiling": 0}}}, "greater than or equal to 1"),
        ({"trigger": GROUP | {"ready_when": {"idle": "1m", "cost_ceiling": 1.5}}}, "should be a whole number"),
        ({"trigger": GROUP | {"members": {"prefer": "a"}}}, "trigger.members.limit: is required"),
        ({"advanced": {"sample_fraction": 0}}, "should be greater than 0"),
        ({"advanced": {"sample_fraction": "10%"}}, "should be a number in plain digits"),
        ({"advanced": {"rate_rpm": True}}, "should be a number in plain digits"),
        ({"budget": "none"}, "budget: should be unlimited, or a mapping"),
        ({"budget": 5}, "budget: should be unlimited, or a mapping"),
        ({"budget": {"backfill_share": 0.5}}, "budget: sets no ceiling"),
        ({"budget": {"usd": -1}}, "budget.usd: should be greater than or equal to 0"),
        ({"transform": {"model": "gpt"}}, "should be provider/model"),
        ({"transform": {"prompt": "a", "request_template": {}}}, "not both"),
        ({"transform": {"request_template": '{"messages": {{body}}}'}}, "JSON with each placeholder in a string"),
        ({"transform": {"request_template": {"messages": ["hi"]}}}, "each with a role and a content"),
        ({"transform": {"params": {"stream": True}}}, "transform.params.stream: is not supported"),
        ({"transform": {"params": {"max_tokens": 0}}}, "from 1 to 1,000,000"),
        ({"transform": {"params": {"temperature": "low"}}}, "transform.params.temperature: should be a number"),
        ({"transform": {"params": {"output_config": "low"}}}, "should be a mapping"),
        ({"transform": {"inputs": {"a": {}}}}, "needs either column or jsonata"),
        ({"transform": {"inputs": {"a": "body"}}}, "should be a mapping of members such as column, jsonata"),
        ({"transform": {"inputs": {"a": {"jsonata": "a &"}}}}, "transform.inputs.a.jsonata: Parse error"),
        ({"transform": {"inputs": {"a": {"jsonata": "$now()"}}}}, "may not call $now()"),
        ({"transform": {"outputs": [{"column": "a"}] * 2}}, "outputs[1].column: two outputs write 'a'"),
        (output(column="_generation"), "marks system columns"),
        (output(column="a "), "starts or ends with a space"),
        (output(values=["x"], jsonata="a"), "not by both"),
        (output(values=["x", None]), "add nullable: true"),
        (output(values=[]), "values: is empty"),
        (output(values="x, y"), "values: should be a list"),
        (output(values=list(range(1001))), "holds 1,001 items, and the most is 1,000"),
    ],
)
def test_a_contradiction_is_one_problem(members, message):
    with pytest.raises(Invalid) as refusal:
        draft(**members)
    (problem,) = refusal.value.problems
    assert message in str(problem)


@pytest.mark.parametrize(
    ("members", "missing_fields"),
    [
        ({}, ["transform.model: is required", "transform.outputs: is required", "needs a prompt"]),
        ({"transform": ASKING | {"prompt": "{{a}}"}}, []),
        ({"transform": ASKING | {"prompt": "{a}"}}, ["has no {{placeholder}}"]),
        ({"transform": ASKING | {"request_template": {"messages": [], "user": "{{a}}"}}}, ["needs messages"]),
        (
            {"trigger": GROUP, "transform": ASKING | {"prompt": "{{chat}} {{member}}"}},
            ["did you mean 'members'?", "needs {{members}}", "transform.inputs: is required"],
        ),
    ],
)
def test_a_draft_knows_what_it_lacks(members, missing_fields):
    for gap, message in zip(draft(**members).missing_fields(), missing_fields, strict=True):
        assert message in str(gap)


def test_only_the_word_unlimited_lifts_the_default_budget():
    unlimited = draft(budget="Unlimited")
    assert unlimited.as_written()["budget"] == "unlimited"
    assert unlimited.budget.as_written() == {}
    assert draft(budget=None).budget is None
    assert draft(budget={"calls": 0}).budget.calls == 0


def test_an_order_is_a_list_or_a_text():
    trigger = draft(trigger=GROUP | {"members": {"limit": 1, "order_by": 'at DESC, "Sort Key" asc, desc'}}).trigger
    orders = [(order.column, order.descending) for order in trigger.members.orders]
    assert orders == [("at", True), ("Sort Key", False), ("desc", False)]


_names = st.text('aB ."é', min_size=1, max_size=8)


@settings(derandomize=True, deadline=None)
@given(st.builds(TableName, st.none() | _names, _names))
def test_a_table_name_is_read_back_from_both_its_spellings(name):
    assert TableName.parse(str(name)) == TableName.parse(name.sql) == name


@pytest.mark.parametrize("text", ["90m", "1h30m", "1h 30m", " 1.5 Hours ", "5400s", "PT90M", "pt1h30m", "P0DT1.5H"])
def test_a_duration_has_many_spellings(text):
    assert parse_duration(text) == timedelta(minutes=90)


@pytest.mark.parametrize("text", ["", "30", "-5m", "0s", "1,5h", "1 month", "P1M", "P1Y", "PT", "5m ago", "3651d"])
def test_a_bad_duration_is_quoted(text):
    with pytest.raises(ValueError, match=f"^{text!r} (is not a duration|should be above zero)"):
        parse_duration(text)


@pytest.mark.parametrize(
    "text", ["2025-01-31", "2025/1/31", "20250131", "31.01.2025", "1/31/2025", "31 Jan 2025", "January 31, 2025"]
)
def test_a_day_has_many_spellings(text):
    assert parse_day(text) == date(2025, 1, 31)


def test_today_is_the_day_in_utc():
    before = datetime.now(UTC).date()
    assert before <= parse_day("Today") <= datetime.now(UTC).date()
    assert before <= parse_day("yesterday") + timedelta(days=1) <= datetime.now(UTC).date()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2025", "could be 2025-01-02 or 2025-02-01"),
        *((text, "is not a day") for text in ("", "2025-02-30", "2025-01", "31/01/25", "2025-01-31T10:00")),
    ],
)
def test_a_day_is_never_guessed(text, message):
    with pytest.raises(RowmillError, match=message):
        parse_day(text)
