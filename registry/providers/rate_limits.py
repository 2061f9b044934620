"""What a provider counts toward its rate limits, and the limits that its responses state."""

import time
from math import inf
from typing import NamedTuple

from registry.providers import price_list
from registry.providers.faults import HeaderLookup
from registry.providers.pricing import Cost
from registry.settings.providers import Provider, TokenCounting

_COUNTING_BY_SELLER: dict[str | None, TokenCounting] = {
    # A server that speaks OpenAI's API at an unknown address may pass calls on to OpenAI or Azure.
    None: "cap",
    "openai": "cap",
    "azure": "cap",
    "anthropic": "uncached",
    "google": "input",
}
# Other companies use the same headers for other periods, such as a second or a day.
_STATING_LIMITS_BY_THE_MINUTE = (None, "openai", "azure", "anthropic", "groq")
_READ_EVERY_SECONDS = 1


def counting_of(provider: Provider) -> TokenCounting:
    """Return what the provider counts toward its limit on tokens a minute."""
    if provider.tpm_counts:
        return provider.tpm_counts
    if provider.api == "anthropic":
        return "uncached"
    return _COUNTING_BY_SELLER.get(price_list.seller_of(provider), "billed")


def counted_tokens(counting: TokenCounting, usage: Cost, output_cap: int) -> int:
    """Return the tokens that a call with this usage takes from a limit."""
    match counting:
        case "cap":
            return max(usage.input_tokens, output_cap)
        case "billed":
            return usage.tokens
        case "uncached":
            return usage.tokens - usage.cached_tokens
        case "input":
            return usage.input_tokens


class StatedLimits(NamedTuple):
    """One model's limits for a minute. Those that are not stated, or that the settings override, are infinite."""

    requests: float = inf
    tokens: float = inf
    input_tokens: float = inf
    output_tokens: float = inf

    def minutes(self, usage: Cost, counted: int) -> float:
        """Return the share of a minute that a call takes from the tightest limit. `counted` is its counted tokens."""
        return max(
            usage.calls / self.requests,
            counted / self.tokens,
            (usage.input_tokens - usage.cached_tokens) / self.input_tokens,
            usage.output_tokens / self.output_tokens,
        )


class LimitReader:
    """Keeps the limits that the responses from one model state. Without a provider, it reads none."""

    def __init__(self, provider: Provider | None = None) -> None:
        self.stated: StatedLimits | None = None
        self._reads_requests = provider is not None and not provider.rpm
        self._reads_tokens = provider is not None and not provider.tpm
        is_understood = provider is not None and price_list.seller_of(provider) in _STATING_LIMITS_BY_THE_MINUTE
        self._next_read = -inf if is_understood else inf

    def read(self, status: int, header: HeaderLookup) -> None:
        """Note a response. Limits seldom change, so most responses are passed over."""
        if status not in (200, 429) or (now := time.monotonic()) < self._next_read:
            return
        self._next_read = now + _READ_EVERY_SECONDS
        limits = StatedLimits()
        if self._reads_requests:
            requests = header("x-ratelimit-limit-requests") or header("anthropic-ratelimit-requests-limit")
            limits = limits._replace(requests=_limit(requests))
        if self._reads_tokens:
            limits = limits._replace(
                tokens=_limit(header("x-ratelimit-limit-tokens")),
                input_tokens=_limit(header("anthropic-ratelimit-input-tokens-limit")),
                output_tokens=_limit(header("anthropic-ratelimit-output-tokens-limit")),
            )
        if limits != StatedLimits():
            self.stated = limits


def _limit(text: str | None) -> float:
    """Azure sends 0 or -1 for a limit that it does not know."""
    return (int(text) or inf) if text and text.isascii() and text.isdigit() and len(text) < 16 else inf
