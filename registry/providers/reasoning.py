"""A declaration's `reasoning`, in each provider's spelling.

A recipe holds it as `reasoning_effort`, as OpenAI spells it. For a model that always reasons, `none` becomes the least
effort that the model accepts.
"""

import re
from typing import Any

# Anthropic's older models take a budget of tokens, which must be at least this and less than the output cap.
LEAST_THINKING_BUDGET = 1024

_ALWAYS_REASONS = re.compile(
    r"\b(?:o[134]\b|gpt-oss|gpt-5(?:-mini|-nano)?(?:-20\d\d|$)|gpt-[\d.]+-astra|gpt-6\.\d+-sol|gemini-(?:2\.5-pro|3))"
)
_CANNOT_REASON = re.compile(r"(?:ft:)?gpt-[34]")
_THINKING_BUDGETS = {"low": LEAST_THINKING_BUDGET, "medium": 4096, "high": 16_384}
_TAKES_A_BUDGET = re.compile(r"claude-(?:3|\w+-4(?:-[015]\b|-20\d{6}|$))")
_CAN_DISABLE = re.compile(r"claude-(?:\w+-4|(?:opus|sonnet)-5(?!-\d\b)|haiku-5)")


def spell_for_openai(request: dict[str, Any], host: str) -> None:
    """Change a chat-completions request in place."""
    if request.get("reasoning_effort") != "none":
        return
    model = request["model"]
    if host == "api.deepseek.com":
        del request["reasoning_effort"]
        request["thinking"] = {"type": "disabled"}
    elif _ALWAYS_REASONS.search(model):
        request["reasoning_effort"] = "low"
    elif _CANNOT_REASON.match(model) or host == "api.mistral.ai" or (host == "api.groq.com" and "qwen" not in model):
        # These models reason only on request, or refuse the parameter.
        del request["reasoning_effort"]


def spell_for_anthropic(request: dict[str, Any]) -> None:
    """Change a request of the Messages API in place."""
    effort, model = request.pop("reasoning_effort", None), request["model"]
    if effort is None:
        return
    # Another company's model, behind a server that copies the API, is most likely to know the oldest spelling.
    if effort == "none" and (takes_thinking_budget(model) or _CAN_DISABLE.search(model) or "claude" not in model):
        request["thinking"] = {"type": "disabled"}
    elif effort == "none" and "claude-sonnet-5-5" in model:
        request["thinking"] = {"type": "between_tools"}
    elif takes_thinking_budget(model):
        # A quarter of the cap is left for the answer.
        budget = min(_THINKING_BUDGETS.get(str(effort), LEAST_THINKING_BUDGET), request["max_tokens"] * 3 // 4)
        request["thinking"] = {"type": "enabled", "budget_tokens": max(budget, LEAST_THINKING_BUDGET)}
    else:
        request["thinking"] = {"type": "adaptive"}
        request["output_config"] = {"effort": "low" if effort == "none" else effort} | request.get("output_config", {})


def always_reasons(model: str) -> bool:
    """Whether a model reasons a little even if the declaration says `none`."""
    can_disable = takes_thinking_budget(model) or _CAN_DISABLE.search(model) or "claude-sonnet-5-5" in model
    return not can_disable if "claude" in model else bool(_ALWAYS_REASONS.search(model))


def takes_thinking_budget(model: str) -> bool:
    return bool(_TAKES_A_BUDGET.search(model))
