"""The services that need no settings: what each is sent, and how its own errors are read."""

import json

import pytest

from registry.errors import Invalid
from registry.providers.dialects import dialect_of
from registry.providers.faults import no_headers
from registry.providers.pricing import price_of
from registry.settings.model import Settings

SETTINGS = Settings.parse({"providers": {"bedrock": {"region": "eu-west-1"}}})
SCHEMA = {"type": "object", "properties": {"label": {"type": "string"}}}


def sent(provider, model, **params):
    dialect = dialect_of(SETTINGS.provider(provider))
    request = dialect.body(model, params, [{"role": "user", "content": "hi"}], 100, SCHEMA)
    dialect.amend(request)
    return request


def read(provider, status, body):
    return dialect_of(SETTINGS.provider(provider)).read_response(status, json.dumps(body).encode(), no_headers, None)


@pytest.mark.parametrize(
    ("provider", "model", "address", "cap", "format_"),
    [
        ("gemini", "gemini-3.5-flash", "generativelanguage.googleapis.com/v1beta/openai", "max_tokens", "json_schema"),
        ("openrouter", "openai/gpt-oss-120b", "openrouter.ai/api/v1", "max_completion_tokens", "json_schema"),
        ("groq", "openai/gpt-oss-20b", "api.groq.com/openai/v1", "max_completion_tokens", "json_schema"),
        ("mistral", "mistral-small-latest", "api.mistral.ai/v1", "max_tokens", "json_schema"),
        ("deepseek", "deepseek-v4-flash", "api.deepseek.com", "max_tokens", "json_object"),
        (
            "bedrock",
            "openai.gpt-oss-20b-1:0",
            "bedrock-runtime.eu-west-1.amazonaws.com/openai/v1",
            "max_completion_tokens",
            "json_schema",
        ),
    ],
)
def test_each_has_its_address_cap_format_and_a_built_in_price(provider, model, address, cap, format_):
    dialect, request = dialect_of(SETTINGS.provider(provider)), sent(provider, model)
    assert dialect.url(model) == f"https://{address}/chat/completions"
    assert (request[cap], request["response_format"]["type"], dialect.batch_api()) == (100, format_, None)
    assert price_of(SETTINGS.provider(provider), model)


@pytest.mark.parametrize(
    ("provider", "model", "spelling"),
    [
        ("deepseek", "deepseek-v4-flash", {"thinking": {"type": "disabled"}}),
        ("groq", "qwen/qwen3.8-27b", {"reasoning_effort": "none"}),
        ("groq", "openai/gpt-oss-20b", {"reasoning_effort": "low"}),
        ("groq", "llama-3.3-70b-versatile", {}),
        ("mistral", "mistral-large-latest", {}),
        ("openai", "ft:gpt-4.1:mine", {}),
    ],
)
def test_no_reasoning_is_spelled_as_each_model_takes_it(provider, model, spelling):
    request = sent(provider, model, reasoning_effort="none")
    assert {name: request[name] for name in ("thinking", "reasoning_effort") if name in request} == spelling


def test_only_a_service_that_may_cut_a_prompt_has_its_counts_of_tokens_doubted():
    guarded = {name for name, provider in SETTINGS.providers.items() if dialect_of(provider).context_guard()}
    assert guarded == {"ollama", "openrouter"}


def test_mistral_gets_its_own_name_for_a_seed():
    assert sent("mistral", "m", seed=7).keys() & {"seed", "random_seed"} == {"random_seed"}


def test_gemini_s_errors_are_lists_with_their_cause_in_the_details():
    def error(status, **detail):
        return read("gemini", status, [{"error": {"code": status, "message": "no", "details": [{}, detail]}}])

    assert (error(429, retryDelay="17.5s").kind, error(429, retryDelay="17.5s").retry_after) == ("throttled", 17.5)
    assert "refuses the API key" in error(400, reason="API_KEY_INVALID").summary


def test_groq_s_invalid_answer_counts_as_billed_and_its_full_tier_as_a_limit():
    assert read("groq", 400, {"error": {"code": "json_validate_failed"}}).maybe_billed
    assert read("groq", 498, {"error": {"code": "capacity_exceeded"}}).kind == "throttled"


def test_bedrock_s_reasoning_is_set_apart_from_the_answer():
    reply = read("bedrock", 200, {"choices": [{"message": {"content": '<reasoning>{"a": 1}?</reasoning>{"a": 2}'}}]})
    assert reply.text.endswith('</think>{"a": 2}')


def test_a_table_with_its_own_address_inherits_no_key_and_nothing_that_changes_its_requests():
    tables = {"deepseek": {"base_url": "http://127.0.0.1:1/v1"}, "groq": {"rpm": 30}}
    own, changed = map(Settings.parse({"providers": tables}).provider, tables)
    assert (own.api_key_env, own.json_mode, own.takes_batches) == (None, False, True)
    assert (changed.api_key_env, changed.rpm) == ("GROQ_API_KEY", 30)


@pytest.mark.parametrize("table", [{}, {"region": "example.com/"}])
def test_bedrock_needs_a_region(table):
    with pytest.raises(Invalid, match="needs its AWS region"):
        Settings.parse({"providers": {"bedrock": table}})
