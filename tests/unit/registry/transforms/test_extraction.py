"""An answer that is there beyond doubt is used, and any other is repaired."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.db.columns import Shape
from registry.plans.recipes import Output
from registry.providers.faults import no_headers
from registry.providers.openai import OpenAI
from registry.providers.replies import Reply
from registry.settings.providers import Provider
from registry.transforms.chat.answers import ReplyReader
from registry.transforms.chat.extraction import find_answer
from registry.transforms.per_row.answers import BadAnswer

GOOD, BAD = '{"label": "good"}', '{"label": "bad"}'
READER = ReplyReader([Output("label", "text", Shape("text"))])
WRAPPINGS = [
    "@",
    "Here you go:\n```json\n@\n```",
    "```json\n@\n```\nI hope that helps!",
    "The answer is @.",
    "@\nThe customer sounds {happy}.",
    "<think>Is it @? Or [1]?</think>@",
    f"Not {BAD}, I think.</think>\n@",
    "<think>It is plain.\n@",
    "<think>@</think>",
    "So @ it is:\n@",
]


def read(**message):
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    reply = OpenAI(Provider(base_url="http://models.test")).read_response(200, body, no_headers, None)
    return READER.read_reply(reply)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@settings(derandomize=True, deadline=None, max_examples=15)
@given(label=st.text())
def test_one_answer_is_found_whatever_surrounds_it(wrapping, label):
    assert find_answer(wrapping.replace("@", json.dumps({"label": label}))) == {"label": label}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"label":"good","label":"bad"}', "label is given twice"),
        ('{"label":"good","\\u006cabel":"bad"}', "label is given twice"),
        ('Sure:\n{"a": [{"b": 1, "b": true}]}', "b is given twice"),
        (f"{GOOD}\n{BAD}", "more than one"),
        (f"```json\n{GOOD}\n```\nOr rather:\n```json\n{BAD}\n```", "more than one"),
        (f"I would not say {GOOD} here.", "not JSON"),
        (f"<think>Perhaps\n{GOOD}\nNo, it is bad.", "not JSON"),
        (f'{{"outer": {GOOD}\n', "not JSON"),
        (f'{GOOD}\n{{"label": "ba', "not JSON"),
        ('{"label": NaN}', "not JSON"),
        ('{"label": 1e' + "9" * 30 + "}", "not JSON"),
        pytest.param("[" * 10**5, "not JSON", id="deep"),
        pytest.param(f"{GOOD}\n" * 10**4, "more than one", id="endless"),
    ],
)
def test_an_answer_that_needs_a_guess_is_refused(text, problem):
    with pytest.raises(BadAnswer, match=problem):
        find_answer(text)


def test_a_key_that_is_repeated_with_the_same_value_is_no_doubt():
    assert find_answer('{"label":"good","label":"good"}') == {"label": "good"}


def test_json_that_is_written_as_a_string_may_not_repeat_a_key_either():
    reader = ReplyReader([Output("facts", "jsonb", Shape("json"))])
    assert reader.read_reply(Reply(json.dumps({"facts": '{"a":1,"a":2}'}), "whole", None)).cause == "invalid"
    assert reader.read_reply(Reply(json.dumps({"facts": "[1]"}), "whole", None)) == {"facts": "[1]"}


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("content", [None, "", "\n"])
def test_an_answer_that_is_only_in_the_reasoning_is_used(field, content):
    assert read(content=content, **{field: GOOD}) == {"label": "good"}
    assert read(content=content, **{field: f"Maybe {GOOD}\nNo, wait."}).cause == "invalid"


def test_the_content_goes_before_the_reasoning():
    assert read(content=GOOD, reasoning_content=BAD) == {"label": "good"}


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ('{"label": "a\ud83d"}', "a\ufffd"),
        ('{"label": "a\\ud83d"}', "a\ufffd"),
        ('{"label": "\\ude00\\ud83d\\ude00"}', "\ufffd\U0001f600"),
        ('{"label": "\\\\ud83d"}', "\\ud83d"),
    ],
    ids=["in the reply", "in the answer", "beside a pair", "no escape"],
)
def test_half_of_a_surrogate_pair_is_replaced(content, label):
    assert read(content=content) == {"label": label}


def test_a_repeated_key_in_a_pack_fails_only_its_own_row():
    results = '[{"id": "1", "label": "good"}, {"id": "2", "label": "good", "label": "bad"}]'
    assert READER.read_pack(f'{{"results": {results}}}') == {"1": {"label": "good"}, "2": None}
    assert READER.read_pack(f'{{"results": [], "results": {results}}}') == {}
