"""The request that every contestant sends for a row, and the reading of its reply."""

import msgspec

PROMPT = "Classify this ticket: "
MAX_TOKENS = 50
SENTIMENTS = ["positive", "neutral", "negative"]
HEADERS = {"content-type": "application/json"}

_SCHEMA = {
    "type": "object",
    "properties": {"sentiment": {"type": "string", "enum": SENTIMENTS}, "length": {"type": "integer"}},
    "required": ["sentiment", "length"],
    "additionalProperties": False,
}
_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": _SCHEMA}}


def request(model, body):
    messages = [{"role": "user", "content": PROMPT + body}]
    return msgspec.json.encode(
        {"model": model, "max_tokens": MAX_TOKENS, "response_format": _FORMAT, "messages": messages}
    )


def answer(reply):
    fields = msgspec.json.decode(msgspec.json.decode(reply)["choices"][0]["message"]["content"])
    return fields["sentiment"], fields["length"]
