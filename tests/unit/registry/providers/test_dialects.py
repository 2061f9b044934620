"""Finding dialects, their cache markers, and the encoding of their batches."""

import json
from typing import get_args

import pytest

from registry.providers.dialect import Dialect
from registry.providers.dialects import dialect_of
from registry.settings.providers import Provider

LONG = "Follow the rules.\n" * 200
MARKER = {"cache_control": {"type": "ephemeral"}}


def dialect(api):
    return dialect_of(Provider.parse({"base_url": "http://models.test", "api": api}))


def form(*contents):
    return {"messages": [{"role": "user", "content": content} for content in contents]}


@pytest.mark.parametrize("api", get_args(Provider.members()["api"]))
def test_every_value_of_the_setting_has_a_dialect(api):
    assert isinstance(dialect(api), Dialect)


def test_the_cache_marker_ends_the_text_that_precedes_the_first_placeholder():
    mark = dialect("anthropic").cache_marker("m", form(LONG + "Row: {{a}}"))
    marked = json.loads(mark(json.dumps(form(LONG + "Row: 1")).encode()))
    assert marked == form([{"type": "text", "text": LONG} | MARKER, {"type": "text", "text": "Row: 1"}])


@pytest.mark.parametrize(
    ("api", "template"),
    [
        ("openai", form(LONG, "{{a}}")),
        ("anthropic", form("Short.", "{{a}}")),
        ("anthropic", form("{{a}}", LONG)),
        ("anthropic", form([{"type": "text", "text": LONG} | MARKER], "{{a}}")),
        ("anthropic", form(" " * 3000 + "{{a}}")),
        ("anthropic", form(LONG, [], "{{a}}")),
    ],
    ids=["automatic", "short", "late", "own marker", "blank", "empty content"],
)
def test_no_cache_marker_is_added_where_it_would_do_nothing(api, template):
    assert dialect(api).cache_marker("m", template) is None


def test_a_batch_holds_each_body_unchanged_under_its_id():
    calls = [("a", b'{"z":1,"b":2}'), ("b", b"{}")]
    assert b"".join(dialect("anthropic").batch_api().encode(calls)) == (
        b'{"requests":[{"custom_id":"a","params":{"z":1,"b":2}},{"custom_id":"b","params":{}}]}'
    )
    assert b"".join(dialect("openai").batch_api().encode(calls)) == (
        b'{"custom_id":"a","method":"POST","url":"/v1/chat/completions","body":{"z":1,"b":2}}\n'
        b'{"custom_id":"b","method":"POST","url":"/v1/chat/completions","body":{}}\n'
    )


@pytest.mark.parametrize(
    ("api", "line", "status"),
    [
        ("openai", {"response": {"status_code": 400, "body": {}}}, 400),
        ("openai", {"error": {"code": "server_error"}}, 500),
        ("openai", {"error": {"code": "batch_expired"}}, None),
        ("anthropic", {"result": {"type": "succeeded", "message": {}}}, 200),
        ("anthropic", {"result": {"type": "errored", "error": {"error": {"type": "rate_limit_error"}}}}, 429),
        ("anthropic", {"result": {"type": "canceled"}}, None),
    ],
)
def test_a_result_has_the_status_that_a_live_call_would_have(api, line, status):
    custom_id, response = dialect(api).batch_api().read_result(json.dumps({"custom_id": "a"} | line).encode())
    assert (custom_id, response and response.status) == ("a", status)
