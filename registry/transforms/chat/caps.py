"""The limit on a call's output tokens, for a declaration that sets none.

Only the tokens that are used are billed. But budgets reserve the whole cap, and OpenAI and Azure count all of it toward
their limit on tokens a minute, so a cap that is too generous costs throughput.
"""

import re
import time
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

from msgspec import structs

from registry.db.statements import as_json
from registry.providers.reasoning import always_reasons
from registry.providers.replies import Reply

# The cap in the hashed body of a request that declares none. An answer of this length is always given room in the end.
NOMINAL_CAP = 4096
_LARGEST_CAP = 16_384

# A code fence or a sentence around the JSON; then the quotes, comma and indentation of each field.
_WRAPPING_TOKENS, _FIELD_TOKENS = 32, 6
_SCALAR_TOKENS, _TEXT_TOKENS, _ANY_JSON_TOKENS = 32, 512, 1024
_LIST_ITEMS = 10
# The most that the narrow cap allows for an answer, however many texts and lists it has.
_NARROW_ANSWER_TOKENS = 2048

_REASONING_TOKENS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 4096}
_DEFAULT_REASONING_TOKENS = 2048
# These reason only if they are asked to. Any other model may do so by default, and those of the second pattern do.
_NOT_REASONING = re.compile(r"gpt-[34]|claude-(3|(haiku|sonnet|opus)-4)")
_REASONING = re.compile(r"gpt-([5-9]|oss)|(^|/)o\d|claude-\w+-[5-9]|gemini-(2\.5|[3-9])|deepseek-(r|v[4-9])")
# How long the wide cap stays in use after an answer has needed it.
_WIDE_SECONDS = 300


def reasoning_tokens(model: str, form: Mapping[str, Any]) -> int:
    """Return the room to leave for the model's reasoning, which counts toward the cap."""
    match form:
        case {"thinking": {"budget_tokens": int(budget)}}:
            return budget
        case {"thinking": {"type": "disabled"}}:
            return 0
        case {"reasoning_effort": "none"} if always_reasons(model):
            return _REASONING_TOKENS["low"]
        case {"reasoning_effort": str(effort)} | {"output_config": {"effort": str(effort)}}:
            return _REASONING_TOKENS.get(effort, _LARGEST_CAP)
    return 0 if _NOT_REASONING.search(model) and "thinking" not in form else _DEFAULT_REASONING_TOKENS


def is_known_to_reason(model: str, form: Mapping[str, Any]) -> bool:
    """Whether the request asks for reasoning, or its model is of a family that reasons by default."""
    is_declared = "reasoning_effort" in form or "thinking" in form
    return reasoning_tokens(model, form) > 0 and (is_declared or _REASONING.search(model) is not None)


def answer_tokens(schema: Any) -> int:
    """Return a generous count of the tokens in a value of this JSON schema, taking a token for each fixed byte."""
    match schema:
        case {"enum": [*values]}:
            return max((len(as_json(value).encode()) for value in values), default=0)
        case {"anyOf": [*branches]}:
            return max(map(answer_tokens, branches), default=0)
        case {"properties": dict(fields)}:
            return sum(len(name.encode()) + _FIELD_TOKENS + answer_tokens(field) for name, field in fields.items())
        case {"items": item}:
            return int(schema.get("maxItems", _LIST_ITEMS)) * (answer_tokens(item) + _FIELD_TOKENS)
        case {"type": "integer" | "number" | "boolean" | "null"} | {"format": "date" | "date-time" | "time" | "uuid"}:
            return _SCALAR_TOKENS
        case {"type": "string"}:
            return int(schema.get("maxLength", _TEXT_TOKENS))
    return _ANY_JSON_TOKENS


class DefaultCap:
    """A narrow cap that fits the outputs and the reasoning, and a wide one for as long as answers turn out longer."""

    def __init__(self, schema: Mapping[str, Any], reasoning: int) -> None:
        answer = _WRAPPING_TOKENS + answer_tokens(schema)
        self._answer, self._reasoning = min(answer, _NARROW_ANSWER_TOKENS), reasoning
        self.narrow = self._answer + reasoning
        self.wide = max(NOMINAL_CAP, self.narrow, min(answer + reasoning, _LARGEST_CAP))
        self._has_short_answers = self.narrow < _TEXT_TOKENS
        self._wide_until = -inf
        # Called when the wide cap comes into use.
        self.on_raise: Callable[[], None] = lambda: None

    def for_rows(self, rows: int) -> int:
        """Return the cap for a call that answers this many rows."""
        return self._wide_for(rows) if time.monotonic() < self._wide_until else self._narrow_for(rows)

    def for_batch(self, rows: int) -> int:
        """Return the cap for a call in a batch, where a cap that is too narrow shows only once all calls are paid."""
        return self._narrow_for(rows) if self._has_short_answers else self._wide_for(rows)

    def _wide_for(self, rows: int) -> int:
        return max(self.wide, min(self.wide * rows, _LARGEST_CAP))

    def _narrow_for(self, rows: int) -> int:
        if rows == 1:
            return self.narrow
        # A model reasons about each row of a pack, but less than it would about each row alone.
        packed = self._answer * rows + self._reasoning * (3 + rows) // 4
        return max(self.narrow, min(packed, _LARGEST_CAP))

    def noted(self, sent_cap: int, reply: Reply) -> Reply:
        """Learn from a reply. If reasoning used up a narrow cap, return it as an answer that was cut off."""
        if reply.ending in ("cut", "reasoning"):
            self._widen()
            return structs.replace(reply, ending="cut" if sent_cap < self.wide else reply.ending, sent_cap=sent_cap)
        if sent_cap == self.wide and reply.tokens and reply.tokens[3] > self.narrow:
            self._widen()
        return reply

    def widens_for(self, reply: Reply) -> bool:
        """Use the wide cap for a while, if it gives more room to an answer that was cut off. Return whether it does.

        The reply's own count of tokens cannot tell, because some servers leave the reasoning out of it.
        """
        was_narrow = (reply.sent_cap or self.for_batch(1)) < self.wide
        if was_narrow:
            self._widen()
        return was_narrow

    def _widen(self) -> None:
        now = time.monotonic()
        was_wide, self._wide_until = now < self._wide_until, now + _WIDE_SECONDS
        if not was_wide and self.narrow < self.wide:
            self.on_raise()
