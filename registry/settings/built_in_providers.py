"""The providers that need no table in the settings, and how a table of the same name changes them."""

import re
from typing import Any

_Fields = dict[str, Any]

# A table of the same name changes only the fields that it sets.
BUILT_IN: dict[str, _Fields] = {
    "openai": {"base_url": "https://api.openai.com/v1", "api_key_env": "OPENAI_API_KEY"},
    "anthropic": {"api": "anthropic", "base_url": "https://api.anthropic.com", "api_key_env": "ANTHROPIC_API_KEY"},
    "ollama": {
        "base_url": "http://127.0.0.1:11434/v1",
        "max_concurrency": 2,
        "timeout_seconds": 600,
        "describe_schema": True,
        "tpm_counts": "billed",
    },
}


def _compatible(base_url: str, api_key_env: str, **fields: Any) -> _Fields:
    return {"base_url": base_url, "api_key_env": api_key_env, "takes_batches": False, **fields}


# Services with an OpenAI-compatible address. A table with its own `base_url` replaces these fields, so that the
# service's key is not sent to another address. Where only some models enforce a schema, it is also described in words.
COMPATIBLE: dict[str, _Fields] = {
    "gemini": _compatible("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": _compatible(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        describe_schema=True,
        token_cap_field="max_completion_tokens",
    ),
    "groq": _compatible("https://api.groq.com/openai/v1", "GROQ_API_KEY", token_cap_field="max_completion_tokens"),
    "mistral": _compatible("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "deepseek": _compatible("https://api.deepseek.com", "DEEPSEEK_API_KEY", json_mode=True),
}


def _bedrock(region: object) -> _Fields:
    """There is no default region, since that would decide for the user which country the rows are sent to."""
    if not (isinstance(region, str) and re.fullmatch(r"[a-z]{2}(-[a-z]+)+-\d+", region)):
        raise ValueError('bedrock needs its AWS region, as in region = "eu-west-1"')
    return _compatible(
        f"https://bedrock-runtime.{region}.amazonaws.com/openai/v1",
        "AWS_BEARER_TOKEN_BEDROCK",
        describe_schema=True,
        token_cap_field="max_completion_tokens",
    )


def merged_with(declared: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of every provider, given the tables of the settings. Raises ValueError."""
    merged = {name: _merged(name, table) if isinstance(table, dict) else table for name, table in declared.items()}
    return BUILT_IN | COMPATIBLE | merged


def _merged(name: str, table: _Fields) -> _Fields:
    if name in BUILT_IN:
        return BUILT_IN[name] | table
    if "base_url" in table:
        return table
    if name == "bedrock":
        return _bedrock(table.get("region")) | {field: value for field, value in table.items() if field != "region"}
    return COMPATIBLE.get(name, {}) | table
