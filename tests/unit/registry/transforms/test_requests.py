"""Templates, and the request in each provider's dialect."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from registry.db.columns import Shape
from registry.languages.placeholders import can_pack, placeholders
from registry.plans.recipes import ChatRecipe, Output
from registry.providers.dialects import dialect_of
from registry.settings.providers import Provider
from registry.transforms.chat.requests import Requests

SCHEMA = {"type": "object"}
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}


def provider(base_url="http://models.test", **members):
    return Provider.parse({"base_url": base_url} | members)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("{{b}} {{ a }} {{b}}", ["a", "b"]),
        ("{{Order Total}} {{{größe}}}", ["Order Total", "größe"]),
        ('{a} {{}} {{"a": 1}} {"a": {"b": 1}} {{a\n}}', []),
    ],
)
def test_placeholders_are_told_from_other_braces(text, names):
    assert placeholders({"messages": [{"content": text}]}) == names


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@settings(derandomize=True, deadline=None, max_examples=50)
@given(first=st.text(), second=st.text())
@example(first='{{b}} "}], \\ \\1 \\u0041 %s %b %% \r\n\u2028', second="{{a}}")
def test_a_row_is_put_in_once_and_arrives_as_it_is(api, first, second):
    form = {"messages": [{"role": "user", "content": '100% "{{a}}"\\{{b}}{{a}}'}]}
    question = ChatRecipe("p", "m", form, [], [Output("o", "text", Shape("text"), "{{a}} 5%")], None)
    body = Requests(question, provider(api=api)).single([first, second])
    assert json.loads(body)["messages"] == [{"role": "user", "content": f'100% "{first}"\\{second}{first}'}]
    assert b'"description":"{{a}} 5%"' in body


def test_rows_share_a_call_only_through_plain_text():
    assert can_pack({"messages": [SYSTEM, USER | {"content": "{{a}}"}]})
    assert not can_pack({"messages": [USER | {"content": [{"type": "text", "text": "{{a}}"}]}]})
    assert not can_pack({"messages": [USER], "user": "{{a}}"})


@pytest.mark.parametrize(
    ("api", "base", "path", "header"),
    [
        ("openai", "/v1/", "/v1/chat/completions", ("authorization", "Bearer k")),
        ("azure", "", "/openai/deployments/a%2Fb/chat/completions?api-version=2025-04-01-preview", ("api-key", "k")),
        ("anthropic", "", "/v1/messages", ("x-api-key", "k")),
        ("anthropic", "/v1", "/v1/messages", ("x-api-key", "k")),
    ],
)
def test_each_dialect_has_its_address_and_its_header(api, base, path, header):
    declared = provider(f"http://models.test{base}", api=api)
    assert dialect_of(declared).url("a/b") == f"http://models.test{path}"
    assert dialect_of(declared).headers("k").items() - dialect_of(declared).headers(None).items() == {header}


@pytest.mark.parametrize(
    ("members", "field"),
    [
        ({}, "max_tokens"),
        ({"base_url": "https://api.openai.com/v1"}, "max_completion_tokens"),
        ({"base_url": "https://mine.openai.azure.com", "api": "azure"}, "max_completion_tokens"),
        ({"token_cap_field": "max_completion_tokens"}, "max_completion_tokens"),
    ],
)
def test_a_chat_request_has_a_strict_schema_and_the_cap_that_its_server_knows(members, field):
    assert dialect_of(provider(**members)).body("m", {"seed": 1}, [USER], 50, SCHEMA) == {
        "model": "m",
        "seed": 1,
        field: 50,
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": SCHEMA}},
        "messages": [USER],
    }


@pytest.mark.parametrize("messages", [[USER], [SYSTEM, USER]])
@pytest.mark.parametrize(("member", "format_"), [("json_mode", "json_object"), ("describe_schema", "json_schema")])
def test_a_schema_is_described_in_one_system_message(messages, member, format_):
    body = dialect_of(provider(**{member: True})).body("m", {}, messages, 50, SCHEMA)
    system, user = body["messages"]
    assert (body["response_format"]["type"], system["role"], user) == (format_, "system", USER)
    assert system["content"].endswith('{"type":"object"}')
    assert ("Be brief." in system["content"]) == (SYSTEM in messages)


def test_anthropic_gets_its_own_form():
    params = {"stop": "END", "output_config": {"effort": "low"}}
    assert dialect_of(provider(api="anthropic")).body("m", params, [SYSTEM, USER], 50, SCHEMA) == {
        "model": "m",
        "max_tokens": 50,
        "stop_sequences": ["END"],
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [USER],
    }


@pytest.mark.parametrize("api", ["openai", "azure", "anthropic"])
def test_stated_defaults_are_hashed_but_not_sent(api):
    form = {"messages": [USER | {"content": "{{a}}"}], "n": 1, "stream": False}
    requests = Requests(ChatRecipe("p", "m", form, [], [Output("o", "text", Shape("text"))], None), provider(api=api))
    for body in requests.single(["x"]), requests.pack({"1": ["x"], "2": ["y"]}):
        assert json.loads(body).keys() - json.loads(requests.outgoing(body)).keys() == {"n", "stream"}
