"""Classifying the responses to failed calls."""

import json
from datetime import UTC, datetime

import pytest

from registry.providers.faults import MAX_RETRY_AFTER, classify

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)


def fault_of(status, body=b"", headers=None, key=None, **error):
    body = json.dumps({"error": error}).encode() if error else body
    return classify(status, body, (headers or {}).get, key, NOW)


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (401, {}, "setup"),
        (402, {}, "setup"),
        (404, {}, "setup"),
        (407, {}, "setup"),
        (429, {"code": "organization_usage_limit_exceeded"}, "setup"),
        (307, {}, "setup"),
        (429, {"code": "insufficient_quota"}, "setup"),
        (400, {"type": "billing_error"}, "setup"),
        (400, {"code": "DeploymentNotFound"}, "setup"),
        (400, {"details": {"error_code": "spend_limit_reached"}}, "setup"),
        (400, {"code": "context_length_exceeded"}, "row"),
        (413, {}, "row"),
        (429, {"message": "Request too large for this model"}, "row"),
        (429, {}, "throttled"),
        (400, {}, "rejected"),
        (403, {}, "rejected"),
        (408, {}, "transient"),
        (409, {}, "transient"),
        (500, {}, "transient"),
        (529, {"type": "overloaded_error"}, "transient"),
    ],
)
def test_the_status_and_the_code_decide_whose_fault_it_is(status, error, kind):
    fault = fault_of(status, **error)
    assert (fault.kind, fault.maybe_billed) == (kind, False)


def test_a_message_that_echoes_the_prompt_decides_nothing_and_stays_out_of_the_summary():
    fault = fault_of(400, message="my row says insufficient_quota", code="not a code: my row")
    assert (fault.kind, fault.summary) == ("rejected", "the provider rejects the request (HTTP 400)")
    assert "my row" in str(fault)


def test_the_key_is_removed():
    fault = fault_of(401, key="secret_key", message="Bad key secret_key", code="secret_key")
    assert str(fault) == "the provider refuses the API key (HTTP 401): Bad key [key]"


@pytest.mark.parametrize(
    ("error", "kind", "maybe_billed"),
    [
        ({"code": 429}, "throttled", False),
        ({"code": "429"}, "throttled", False),
        ({"code": "rate_limit_exceeded"}, "throttled", False),
        ({"type": "rate_limit_error"}, "throttled", False),
        ({"code": 402}, "setup", False),
        ({"code": 502}, "transient", True),
    ],
)
def test_an_error_sent_with_the_status_200_has_its_own_status(error, kind, maybe_billed):
    fault = fault_of(200, **error)
    assert (fault.kind, fault.maybe_billed) == (kind, maybe_billed)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"<html>down</html>", "<html>down</html>"),
        (b'{"error": "down"}', "down"),
        (b'[{"error": {"message": "down"}}]', "down"),
        (b'{"message": "\\ud800"}', "?"),
        (b"\xff", "\ufffd"),
        (b"[" * 100_000, "[" * 2000),
    ],
    ids=["page", "text", "list", "surrogate", "bytes", "nested"],
)
def test_any_body_gives_a_short_message_that_can_be_encoded(body, message):
    assert fault_of(502, body).message == message


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "7", "retry-after-ms": "soon"}, 7),
        ({"retry-after": "Tue, 01 Jan 2030 12:01:30 GMT"}, 90),
        ({"retry-after": "Tue, 01 Jan 2030 11:59:00 GMT"}, None),
        ({"retry-after": "Wed, 02 Jan 2030 12:00:00 GMT"}, MAX_RETRY_AFTER),
        ({"retry-after": "inf"}, MAX_RETRY_AFTER),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-5"}, None),
    ],
)
def test_retry_after_is_read_as_milliseconds_seconds_or_a_date(headers, seconds):
    assert fault_of(429, headers=headers).retry_after == seconds
