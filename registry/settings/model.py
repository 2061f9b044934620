"""The operator's settings: `rowmill.toml`, overridden by `ROWMILL_<NAME>` variables."""

import os
import re
import shlex
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, IPvAnyNetwork, field_validator

from registry.errors import RowmillError, suggest
from registry.settings import built_in_providers, connection_urls
from registry.settings.hubs import HubAccess, KaggleAccess
from registry.validation import Count, Document, Listed, Real, Share, Whole, plain_number

T = TypeVar("T")

LOCAL_FOLDER = Path(".rowmill")
LOCAL_STACK = LOCAL_FOLDER / "stack.json"
LOCAL_PROVIDERS = LOCAL_FOLDER / "providers.toml"

# Trailing zeros are dropped, so that changing 5.5 to 5.50 does not count as an edit.
_Amount = Annotated[Decimal, BeforeValidator(lambda value: Decimal(f"{plain_number(value).normalize():f}"))]
Dollars = Annotated[_Amount, Field(ge=0, le=1_000_000_000)]
Ceiling = Annotated[Whole, Field(ge=0, le=10**15)]
Seconds = Annotated[Real, Field(gt=0, le=86_400)]
TokenCounting = Literal["cap", "billed", "uncached", "input"]
Days = Annotated[Whole, Field(ge=1, le=36_500)]
_SplitIntoWords = BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)
# The HTTP client sets these itself.
_RESERVED_HEADERS = ("host", "content-length", "content-type", "transfer-encoding", "connection")


class Budget(Document):
    """Ceilings for a UTC day, and one for a UTC month."""

    calls: Ceiling | None = None
    tokens: Ceiling | None = None
    usd: Dollars | None = None
    monthly_usd: Dollars | None = None
    backfill_share: Share = 0.8

    @property
    def counts_money(self) -> bool:
        return self.usd is not None or self.monthly_usd is not None


class TokenPrices(Document):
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

    tiers: dict[str, TierPrice] = Field(default_factory=dict)


class FromEnvironment(Document):
    """A value that each worker reads from a variable, so that the settings hold no secret."""

    env: Annotated[str, Field(pattern=r"^\w+$")]


class Provider(Document):
    """A server that answers model calls, with its limits and prices."""

    # Each value names a dialect's module in registry.providers.
    api: Literal["openai", "azure", "anthropic"] = "openai"
    base_url: str
    api_key_env: str | None = None
    # A program and its arguments. No shell runs it.
    api_key_command: Annotated[list[str], _SplitIntoWords] = Field(default_factory=list, repr=False)
    headers: dict[str, str | FromEnvironment] = Field(default_factory=dict, repr=False)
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
    batch_discount: Annotated[Real, Field(ge=0, le=1)] = 0.5
    max_batch_requests: Count | None = None
    # How embeddings are asked for. By default it is `ollama` for a provider with Ollama's name or port, else `base64`.
    embeddings: Literal["base64", "float", "ollama"] | None = None
    max_embedding_texts: Annotated[Whole, Field(ge=1, le=2048)] | None = None
    budget: Budget = Budget()
    prices: dict[str, ModelPrice] = Field(default_factory=dict)
    # The company whose built-in prices apply. By default it is the one that owns `base_url`.
    prices_from: str | None = None
    # Whether the prompt cache needs OpenAI's breakpoints. By default the model's name decides.
    cache_breakpoints: bool | None = None
    # The most input tokens that one file can be billed, where that differs from what Rowmill assumes.
    image_tokens: Count | None = None
    document_tokens: Count | None = None

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url) or urlsplit(url).port == 0:
            raise ValueError("should be an address that starts with http:// or https://, with no space, ? or #")
        if path := re.search(r"/(?:openai/deployments\b.*|chat/completions|messages)$", url):
            raise ValueError(f"should end before {path[0]}, which Rowmill adds")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, name: str) -> str | None:
        # The value may be the key itself, pasted by mistake, so no message repeats it.
        if not re.fullmatch(r"\w*", name):
            raise ValueError("should be the name of the variable that holds the key, such as OPENAI_API_KEY")
        return name or None

    @field_validator("headers", mode="before")
    @classmethod
    def _are_headers(cls, headers: Any) -> Any:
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

    @property
    def variables(self) -> list[str]:
        """The environment variables that a worker needs to call this provider."""
        for_key = [self.api_key_env] if self.api_key_env and not self.api_key_command else []
        return for_key + [value.env for value in self.headers.values() if isinstance(value, FromEnvironment)]

    @field_validator("prices", mode="before")
    @classmethod
    def _dots_are_quoted(cls, prices: Any) -> Any:
        for model, price in prices.items() if isinstance(prices, dict) else ():
            tables = [name for name, part in price.items() if isinstance(part, dict)] if isinstance(price, dict) else []
            if rest := [name for name in tables if name not in ("tiers", "long_context")]:
                raise ValueError(f'a name with a dot needs quotes, as in prices."{model}.{rest[0]}"')
        return prices


def secret_in(variable: str | None) -> str:
    """The value of an environment variable that the settings name, or an empty text if they name none."""
    if variable and not os.environ.get(variable):
        raise RowmillError(f"{variable} is not set in this process")
    return os.environ[variable].strip() if variable else ""


class Connection(Document):
    """Another database that SQL pipelines and jobs may name."""

    url: Annotated[str, Field(pattern=connection_urls.PATTERN)] = Field(repr=False)
    password_env: str | None = None
    writable: bool = False

    @field_validator("url")
    @classmethod
    def _has_known_options(cls, url: str) -> str:
        connection_urls.DIALECTS[connection_urls.dialect_of(url)].check_options(url)
        return url

    @property
    def dialect(self) -> str:
        return connection_urls.dialect_of(self.url)

    @property
    def password(self) -> str:
        return secret_in(self.password_env)


class Endpoint(Document):
    """An address to which jobs may send signed webhooks."""

    url: Annotated[str, Field(pattern=r"^https?://")] = Field(repr=False)
    secret_env: str

    @property
    def secret(self) -> str:
        return secret_in(self.secret_env)


class Smtp(Document):
    """The mail server through which jobs send email."""

    host: str
    port: Annotated[Whole, Field(ge=1, le=65_535)] = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: str | None = None
    password_env: str | None = None
    sender: str
    recipients: list[str]

    @property
    def password(self) -> str:
        return secret_in(self.password_env)


class Settings(Document):
    """All of the operator's settings. docs/settings.md describes each field."""

    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False)
    environment: str = "default"
    accept_new_tables: Annotated[list[str], Listed] = Field(default_factory=list)
    providers: dict[str, Provider] = Field(default_factory=dict, validate_default=True)

    lease_seconds: Annotated[Real, Field(ge=2, le=86_400)] = 15
    shutdown_seconds: Seconds = 60
    hang_seconds: Annotated[Real, Field(ge=3, le=86_400)] = 60
    catalog_seconds: Seconds = 3
    stall_seconds: Annotated[Real, Field(ge=1, le=86_400)] = 60
    database_connections: Annotated[Whole, Field(ge=3, le=1000)] = 5

    sql_threads: Annotated[Whole, Field(ge=1, le=1000)] = 4
    sql_timeout_seconds: Seconds = 600

    max_run_seconds: Seconds = 3600
    max_run_rows: Annotated[Ceiling, Field(ge=1)] = 500_000_000
    max_run_bytes: Annotated[Ceiling, Field(ge=1)] = 50_000_000_000
    connections: dict[str, Connection] = Field(default_factory=dict)
    endpoints: dict[str, Endpoint] = Field(default_factory=dict)
    smtp: Smtp | None = None
    kaggle: KaggleAccess = KaggleAccess()
    huggingface: HubAccess = HubAccess()
    public_url: str = "http://127.0.0.1:8080"
    export_folder: Path | None = None
    fetch_allow: Annotated[list[IPvAnyNetwork], Listed] = Field(default_factory=list)
    trusted_code: Annotated[list[str], Listed] = Field(default_factory=list)
    python_packages: Annotated[list[Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]], Listed] = Field(
        default_factory=list
    )
    function_seconds: Seconds = 60
    local_processes: Annotated[Whole, Field(ge=1, le=1000)] = Field(default_factory=lambda: min(8, os.cpu_count() or 1))
    max_code_bytes: Annotated[Ceiling, Field(ge=50_000_000)] = 2_000_000_000

    max_artifact_bytes: Annotated[Whole, Field(ge=1, le=1_000_000_000)] = 250_000_000
    artifact_versions_kept: Count = 10

    default_daily_calls: Ceiling = 100_000
    max_attempts: Annotated[Whole, Field(ge=1, le=1000)] = 6
    retry_seconds: Seconds = 2
    breaker_share: Share = 0.5
    breaker_min_sample: Annotated[Whole, Field(ge=1, le=200)] = 20
    probe_seconds: Seconds = 2
    max_probe_seconds: Seconds = 60
    batch_poll_seconds: Seconds = 30

    backpressure_rows: Count = 100_000
    max_log_rows: Count = 5_000_000
    max_row_bytes: Count = 8_000_000
    max_group_members: Count = 200

    deleted_row_retention_days: Days = 7
    answer_retention_days: Days = 90
    dead_letter_retention_days: Days = 365
    run_retention_days: Days = 90
    history_retention_days: Annotated[Whole, Field(ge=32, le=36_500)] = 400

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    embedded_wheels_only: bool = False

    @field_validator("environment")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[\w.-]{1,64}", name):
            raise ValueError("should be up to 64 letters, digits, _, . or -")
        return name

    @field_validator("providers", mode="before")
    @classmethod
    def _merge_with_built_in(cls, declared: Any) -> Any:
        return built_in_providers.merged_with(declared) if isinstance(declared, dict) else declared

    def provider(self, name: str) -> Provider:
        return _named("provider", self.providers, name)

    def connection(self, name: str) -> Connection:
        return _named("connection", self.connections, name)

    def endpoint(self, name: str) -> Endpoint:
        return _named("endpoint", self.endpoints, name)

    def budget_of(self, declared: Budget | None) -> Budget:
        """Return a pipeline's declared budget, or the default if it declares none."""
        return self._default_budget if declared is None else declared

    @cached_property
    def _default_budget(self) -> Budget:
        return Budget(calls=self.default_daily_calls)

    def url(self, server: Literal["database", "redis"]) -> str:
        if url := self.database_url if server == "database" else self.redis_url:
            return url
        raise RowmillError(
            f"ROWMILL_{server.upper()}_URL is not set and no stack runs in this folder; set it, or start `rowmill up`"
        )

    def advice(self, server: Literal["database", "redis"]) -> str:
        """Return what to do about a server that does not answer."""
        if LOCAL_STACK.exists() and self.url(server) in LOCAL_STACK.read_text():
            return "the stack in this folder has stopped; start `rowmill up`"
        return f"check ROWMILL_{server.upper()}_URL"


def _named(what: str, known: dict[str, T], name: str) -> T:
    if name not in known:
        hint = suggest(name, known) or f"; add [{what}s.{name}] to rowmill.toml"
        raise RowmillError(f"no {what} is named {name!r}{hint}")
    return known[name]
