"""The settings of one provider: its address and key, its limits and budget, and its prices."""

import re
import shlex
from decimal import Decimal
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from registry.settings.sections import After, Section
from registry.values import Before, Ceiling, Count, Limits, Real, Seconds, Share, Whole, plain_number

# Trailing zeros are dropped, so that changing 5.5 to 5.50 does not count as an edit.
_Amount = Annotated[Decimal, Before(lambda value: Decimal(f"{plain_number(value).normalize():f}"))]
Dollars = Annotated[_Amount, Limits(ge=0, le=1_000_000_000)]
TokenCounting = Literal["cap", "billed", "uncached", "input"]
_SplitIntoWords = Before(lambda value: shlex.split(value) if isinstance(value, str) else value)
# The HTTP client sets these itself.
_RESERVED_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection")


class BudgetFields:
    """The fields of a provider's budget in the settings, and of a pipeline's in its declaration."""

    calls: Ceiling | None = None
    tokens: Ceiling | None = None
    usd: Dollars | None = None
    monthly_usd: Dollars | None = None
    backfill_share: Share = 0.8


class Budget(Section, BudgetFields):
    """Ceilings for a UTC day, and one for a UTC month."""

    @property
    def counts_money(self) -> bool:
        return self.usd is not None or self.monthly_usd is not None


class TokenPrices(Section):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class LongContextPrice(TokenPrices):
    """The prices of every token of a call that has more than `above` input tokens."""

    above: Count


class TierPrice(TokenPrices):
    """The prices in one service tier."""

    long_context: LongContextPrice | None = None


class ModelPrice(TierPrice):
    """The prices in the standard tier, and those of other tiers by the names that replies give them."""

    tiers: dict[str, TierPrice] = {}


class FromEnvironment(Section):
    """A value that each worker reads from a variable, so that the settings hold no secret."""

    env: Annotated[str, Limits(pattern=r"^\w+$")]


def _is_http(url: str) -> str:
    url = url.strip().rstrip("/")
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url) or urlsplit(url).port == 0:
        raise ValueError("should be an address that starts with http:// or https://, with no space, ? or #")
    if path := re.search(r"/(?:openai/deployments\b.*|chat/completions|messages)$", url):
        raise ValueError(f"should end before {path[0]}, which Rowmill adds")
    return url


def _names_a_variable(name: str) -> str | None:
    # The value may be the key itself, pasted by mistake, so no message repeats it.
    if not re.fullmatch(r"\w*", name):
        raise ValueError("should be the name of the variable that holds the key, such as OPENAI_API_KEY")
    return name or None


def _are_headers(headers: Any) -> Any:
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if not isinstance(value, str) and not (isinstance(value, dict) and list(value) == ["env"]):
            raise ValueError(f'the value of {name} should be text, or {{env = "VARIABLE"}}')
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError("a header's name should have only letters, digits and -")
        if name.lower() in _RESERVED_HEADERS:
            raise ValueError(f"{name} is set by Rowmill")
        if isinstance(value, str) and not (value.isascii() and value.isprintable()):
            raise ValueError(f"the value of {name} should be one line of ASCII")
    return headers


def _dots_are_quoted(prices: Any) -> Any:
    for model, price in prices.items() if isinstance(prices, dict) else ():
        tables = [name for name, part in price.items() if isinstance(part, dict)] if isinstance(price, dict) else []
        if rest := [name for name in tables if name not in ("tiers", "long_context")]:
            raise ValueError(f'a name with a dot needs quotes, as in prices."{model}.{rest[0]}"')
    return prices


class Provider(Section):
    """A server that answers model calls, with its limits and prices."""

    # Each value names a dialect's module in registry.providers.
    api: Literal["openai", "azure", "anthropic"] = "openai"
    base_url: Annotated[str, After(_is_http)]
    api_key_env: Annotated[str, After(_names_a_variable)] | None = None
    # A program and its arguments. No shell runs it.
    api_key_command: Annotated[list[str], _SplitIntoWords] = []
    headers: Annotated[dict[str, str | FromEnvironment], Before(_are_headers)] = {}
    api_version: str | None = None
    context_tokens: Count | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    # What counts toward `tpm`. By default the API and the address decide.
    tpm_counts: TokenCounting | None = None
    max_concurrency: Count = 64
    timeout_seconds: Seconds = 120
    json_mode: bool = False
    describe_schema: bool = False
    token_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    takes_batches: bool = True
    batch_discount: Annotated[Real, Limits(ge=0, le=1)] = 0.5
    max_batch_requests: Count | None = None
    # How embeddings are asked for. By default it is `ollama` for a provider with Ollama's name or port, else `base64`.
    embeddings: Literal["base64", "float", "ollama"] | None = None
    max_embedding_texts: Annotated[Whole, Limits(ge=1, le=2048)] | None = None
    budget: Budget = Budget()
    prices: Annotated[dict[str, ModelPrice], Before(_dots_are_quoted)] = {}
    # The company whose built-in prices apply. By default it is the one that owns `base_url`.
    prices_from: str | None = None
    # Whether the prompt cache needs OpenAI's breakpoints. By default the model's name decides.
    cache_breakpoints: bool | None = None
    # The most input tokens that one file can be billed, where that differs from what Rowmill assumes.
    image_tokens: Count | None = None
    document_tokens: Count | None = None

    @property
    def variables(self) -> list[str]:
        """The environment variables that a worker needs to call this provider."""
        for_key = [self.api_key_env] if self.api_key_env and not self.api_key_command else []
        return for_key + [value.env for value in self.headers.values() if isinstance(value, FromEnvironment)]
