"""Which real models reason, and which requests for more or less of it they refuse. A model is known by its name."""

import re

from msgspec import Struct

# What a current model spends on reasoning, unless its behaviour says otherwise.
DEFAULT_TOKENS = 150

OPENAI_REASONING_MODEL = re.compile(r"gpt-[5-9]|o\d\b")
_GPT_REASONS_BY_DEFAULT = re.compile(r"gpt-(5\.[5-9]|[6-9])|o\d\b")
_GPT_ALWAYS_REASONS = re.compile(r"gpt-[\d.]+-astra|gpt-6\.\d+-sol|o\d\b")
# The first pattern that matches a Claude model gives the types of `thinking` that it takes.
_CLAUDE_THINKING = {
    r"claude-\w+-4-5": ("enabled", "disabled"),
    r"claude-\w+-4-6": ("enabled", "disabled", "adaptive"),
    r"claude-(opus-4-[78]|opus-5$|sonnet-5$|haiku-5-5)": ("disabled", "adaptive"),
    r"claude-sonnet-5-5": ("between_tools", "adaptive"),
    r"claude-\w+-[5-9]": ("adaptive",),
}
_CLAUDE_REASONS_BY_DEFAULT = re.compile(r"claude-\w+-[5-9]")
_LEAST_BUDGET = 1024


class Thinking(Struct):
    type: str
    budget_tokens: int = 0


def gpt_reasons(model: str, effort: str | None) -> bool | None:
    """Whether the model reasons, or None if that is up to its behaviour. Raises ValueError with OpenAI's objection."""
    if effort is None:
        return True if _GPT_REASONS_BY_DEFAULT.match(model) else None
    if model.startswith("gpt-4"):
        raise ValueError("Unrecognized request argument supplied: reasoning_effort")
    if effort == "none" and _GPT_ALWAYS_REASONS.match(model):
        raise ValueError("Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
    return effort != "none"


def claude_reasons(model: str, thinking: Thinking | None, cap: int) -> bool | None:
    """The same for Anthropic."""
    if thinking is None:
        return True if _CLAUDE_REASONS_BY_DEFAULT.match(model) else None
    taken = next((types for pattern, types in _CLAUDE_THINKING.items() if re.match(pattern, model)), None)
    if taken and thinking.type not in taken:
        raise ValueError(f'"thinking.type.{thinking.type}" is not supported for this model.')
    if thinking.type == "enabled" and not _LEAST_BUDGET <= thinking.budget_tokens < cap:
        raise ValueError(f"thinking.budget_tokens must be at least {_LEAST_BUDGET}, and less than max_tokens.")
    return thinking.type in ("enabled", "adaptive")
