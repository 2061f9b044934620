"""A request in chat-completions form, as each kind of provider wants it."""

from typing import Any
from urllib.parse import quote, urlsplit

from registry.db.statements import as_json
from registry.settings.model import Provider

ANTHROPIC_VERSION = "2023-06-01"
_SCHEMA_PROMPT = "Answer with one JSON object and nothing else. It must follow this JSON schema:\n"
_SYSTEM_ROLES = ("system", "developer")


def endpoint(provider: Provider, model: str) -> str:
    match provider.api:
        case "openai":
            return f"{provider.base_url}/chat/completions"
        case "azure":
            deployment, version = quote(model, safe=""), quote(provider.api_version, safe="")
            return f"{provider.base_url}/openai/deployments/{deployment}/chat/completions?api-version={version}"
        case "anthropic":
            return f"{provider.base_url.removesuffix('/v1')}/v1/messages"


def credentials(provider: Provider, api_key: str | None) -> dict[str, str]:
    fixed = {"anthropic-version": ANTHROPIC_VERSION} if provider.api == "anthropic" else {}
    name = {"openai": "authorization", "azure": "api-key", "anthropic": "x-api-key"}[provider.api]
    return fixed | {name: f"Bearer {api_key}" if provider.api == "openai" else api_key} if api_key else fixed


def request_body(
    provider: Provider, model: str, params: dict[str, Any], messages: list[Any], cap: int, schema: dict[str, Any]
) -> dict[str, Any]:
    if provider.json_mode or provider.describe_schema:
        messages = _told(messages, _SCHEMA_PROMPT + as_json(schema))
    if provider.api == "anthropic":
        return _anthropic(provider, model, params, messages, cap, schema)
    response_format = (
        {"type": "json_object"}
        if provider.json_mode
        else {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
    )
    return {
        "model": model,
        **params,
        _cap_field(provider): cap,
        "response_format": response_format,
        "messages": messages,
    }


def _cap_field(provider: Provider) -> str:
    """OpenAI's reasoning models refuse max_tokens, while servers such as Ollama would ignore its successor."""
    host = urlsplit(provider.base_url).hostname or ""
    first_party = host.endswith(("api.openai.com", ".azure.com"))
    return provider.token_cap_field or ("max_completion_tokens" if first_party else "max_tokens")


def _told(messages: list[Any], instruction: str) -> list[Any]:
    """Many chat templates allow one system message only, and only first."""
    first, *rest = messages
    if first["role"] in _SYSTEM_ROLES and isinstance(first["content"], str):
        return [first | {"content": f"{first['content']}\n\n{instruction}"}, *rest]
    return [{"role": "system", "content": instruction}, *messages]


def _anthropic(
    provider: Provider, model: str, params: dict[str, Any], messages: list[Any], cap: int, schema: dict[str, Any]
) -> dict[str, Any]:
    body = {"model": model, **params, "max_tokens": cap}
    if stop := body.pop("stop", None):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    if not provider.json_mode:
        body["output_config"] = body.get("output_config", {}) | {"format": {"type": "json_schema", "schema": schema}}
    contents = [message["content"] for message in messages if message["role"] in _SYSTEM_ROLES]
    system = [
        block for text in contents for block in ([{"type": "text", "text": text}] if isinstance(text, str) else text)
    ]
    turns = [message for message in messages if message["role"] not in _SYSTEM_ROLES]
    return body | ({"system": system} if system else {}) | {"messages": turns}
