import json
from datetime import date, datetime, time
from hashlib import md5
from uuid import UUID

import pytest

from tests.simulator.caller import ECHO, STRING, closed, pack, repair, user

AWKWARD = 'Zoë said "100%"\\ \U0001f600\u2028\nand left.\n'


def one_of(*labels):
    return {"type": "string", "enum": list(labels)}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


TICKET = closed(
    sentiment=one_of("positive", "neutral", "negative"),
    category=one_of("billing", "bug", "account", "shipping", "feature_request", "other"),
    urgency=one_of("low", "medium", "high"),
    wants_refund={"type": "boolean"},
    summary=STRING,
)
EVERY_TYPE = closed(
    day={"type": "string", "format": "date"},
    hour={"type": "string", "format": "time"},
    moment={"type": "string", "format": "date-time"},
    key={"type": "string", "format": "uuid"},
    count={"type": "integer", "minimum": 10, "maximum": 12},
    score={"type": "number"},
    flag={"type": "boolean"},
    tags={"type": "array", "items": one_of("a", "b", "c")},
    maybe=nullable(one_of("x", "y")),
    code=STRING | {"description": "(At most 3 characters.)"},
    document=STRING | {"description": "(JSON, written as a string.)"},
    echo=nullable(STRING),
)


def test_the_oracles_follow_from_the_last_user_message(caller):
    messages = [{"role": "system", "content": "Be brief."}, user("earlier"), user(AWKWARD)]
    answer = caller.ask(messages, closed(echo=STRING, digest=STRING, length={"type": "integer"})).answer
    assert answer == {"echo": AWKWARD, "digest": md5(AWKWARD.encode()).hexdigest(), "length": len(AWKWARD)}


def test_a_repair_has_the_subject_of_its_original(caller):
    assert caller.ask(repair("original")).answer == {"echo": "original"}


def test_answers_fit_the_schema_and_vary_with_the_subject(caller):
    answers = [caller.ask(f"subject {number}", EVERY_TYPE).answer for number in range(100)]
    for number, answer in enumerate(answers):
        assert answer["echo"] == f"subject {number}"
        assert date.fromisoformat(answer["day"]).isoformat() == answer["day"]
        assert time.fromisoformat(answer["hour"]).isoformat() == answer["hour"]
        assert datetime.fromisoformat(answer["moment"]).tzinfo
        assert UUID(answer["key"]).version == 4
        assert 0 <= answer["score"] <= 1
        assert len(answer["code"]) <= 3
        assert isinstance(json.loads(answer["document"]), dict)
    assert {answer["count"] for answer in answers} == {10, 11, 12}
    assert {answer["flag"] for answer in answers} == {True, False}
    assert {answer["maybe"] for answer in answers} == {"x", "y", None}
    assert {tag for answer in answers for tag in answer["tags"]} == {"a", "b", "c"}


@pytest.mark.parametrize("id_field", ["id", "_id"])
def test_a_packed_answer_equals_the_single_ones(caller, id_field):
    subjects = [AWKWARD, "", *map(str, range(10))]
    results = caller.ask(*pack(subjects, EVERY_TYPE, id_field)).answer["results"]
    singles = [caller.ask(subject, EVERY_TYPE).answer for subject in subjects]
    assert results == [{id_field: str(position)} | single for position, single in enumerate(singles)]


def test_json_mode_takes_the_schema_from_the_system_message(caller):
    messages = [{"role": "system", "content": f"Follow this JSON schema:\n{json.dumps(ECHO)}"}, user("hi")]
    assert caller.ask(messages, response_format={"type": "json_object"}).answer == {"echo": "hi"}


def test_json_mode_needs_a_prompt_that_asks_for_json(caller):
    assert caller.ask("Answer in JSON.", response_format={"type": "json_object"}).answer == {}
    assert caller.ask("Answer.", response_format={"type": "json_object"}).status == 400


def test_no_schema_gives_an_empty_object(caller):
    assert caller.ask("hi", None).answer == {}


@pytest.mark.parametrize(
    ("ticket", "expected"),
    [
        (
            "I was charged for nothing. Unacceptable! Refund me immediately.",
            ["negative", "billing", "high", True, "I was charged for nothing."],
        ),
        (
            "customer: I love the app\nagent: Good!\ncustomer: One suggestion, a dark mode.",
            ["positive", "feature_request", "low", False, "I love the app"],
        ),
        ("word " * 50, ["neutral", "other", "low", False, " ".join(["word"] * 16)]),
    ],
)
def test_tickets_get_plausible_answers_whatever_the_instruction_mentions(caller, ticket, expected):
    answer = caller.ask(f"Is this urgent, or a bug, error or crash?\n\n{ticket}", TICKET).answer
    assert list(answer.values()) == expected
