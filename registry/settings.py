"""The operator's settings: `rowmill.toml`, overridden by `ROWMILL_<NAME>` variables."""

import json
import os
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from registry.errors import Invalid, RowmillError, suggest
from registry.validation import Document

LOCAL_FOLDER = Path(".rowmill")
LOCAL_STACK = LOCAL_FOLDER / "stack.json"
LOCAL_PROVIDERS = LOCAL_FOLDER / "providers.toml"

Dollars = Annotated[Decimal, Field(ge=0, le=1_000_000_000)]


class Budget(Document):
    """Ceilings for a UTC day, and one for a UTC month."""

    calls: NonNegativeInt | None = None
    tokens: NonNegativeInt | None = None
    usd: Dollars | None = None
    monthly_usd: Dollars | None = None
    backfill_share: float = Field(default=0.8, gt=0, le=1)

    @property
    def counts_money(self) -> bool:
        return self.usd is not None or self.monthly_usd is not None


class Price(Document):
    """US dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class Provider(Document):
    api: Literal["openai", "azure", "anthropic"] = "openai"
    base_url: str
    api_key_env: str | None = None
    api_version: str = "2024-10-21"
    rpm: PositiveInt | None = None
    tpm: PositiveInt | None = None
    max_concurrency: PositiveInt = 64
    timeout_seconds: PositiveFloat = 120
    json_mode: bool = False
    describe_schema: bool = False
    token_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    budget: Budget = Budget()
    prices: dict[str, Price] = Field(default_factory=dict)

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not url.startswith(("http://", "https://")):
            raise ValueError("should start with http:// or https://")
        return url.rstrip("/")


BUILT_IN_PROVIDERS: dict[str, dict[str, Any]] = {
    "openai": {"base_url": "https://api.openai.com/v1", "api_key_env": "OPENAI_API_KEY"},
    "anthropic": {"api": "anthropic", "base_url": "https://api.anthropic.com", "api_key_env": "ANTHROPIC_API_KEY"},
    "ollama": {
        "base_url": "http://127.0.0.1:11434/v1",
        "max_concurrency": 2,
        "timeout_seconds": 600,
        "describe_schema": True,
    },
}


class Settings(Document):
    """docs/settings.md describes each member."""

    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False)
    environment: str = Field(default="default", pattern=r"^[\w.-]{1,64}$")
    providers: dict[str, Provider] = Field(default_factory=dict, validate_default=True)

    lease_seconds: float = Field(default=15, ge=2)
    shutdown_seconds: PositiveFloat = 60
    catalog_seconds: PositiveFloat = 3
    database_connections: int = Field(default=5, ge=3)

    default_daily_calls: NonNegativeInt = 100_000
    max_attempts: PositiveInt = 6
    retry_seconds: PositiveFloat = 2
    breaker_share: float = Field(default=0.5, gt=0, le=1)
    breaker_min_sample: int = Field(default=20, ge=1, le=200)
    probe_seconds: PositiveFloat = 2
    max_probe_seconds: PositiveFloat = 60

    backpressure_rows: PositiveInt = 100_000
    max_log_rows: PositiveInt = 5_000_000
    max_row_bytes: PositiveInt = 8_000_000
    max_group_members: PositiveInt = 200

    answer_retention_days: PositiveInt = 90
    dead_letter_retention_days: PositiveInt = 365
    history_retention_days: int = Field(default=400, ge=32)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    embedded_wheels_only: bool = False

    @field_validator("providers", mode="before")
    @classmethod
    def _over_built_in(cls, declared: Any) -> Any:
        if not isinstance(declared, dict):
            return declared
        return BUILT_IN_PROVIDERS | {
            name: BUILT_IN_PROVIDERS.get(name, {}) | members if isinstance(members, dict) else members
            for name, members in declared.items()
        }

    def provider(self, name: str) -> Provider:
        if name not in self.providers:
            hint = suggest(name, self.providers) or f"; add [providers.{name}] to rowmill.toml"
            raise RowmillError(f"no provider is named {name!r}{hint}")
        return self.providers[name]

    def budget_of(self, declared: Budget | None) -> Budget:
        return Budget(calls=self.default_daily_calls) if declared is None else declared

    def url(self, server: Literal["database", "redis"]) -> str:
        if url := self.database_url if server == "database" else self.redis_url:
            return url
        raise RowmillError(
            f"ROWMILL_{server.upper()}_URL is not set and no stack runs in this folder; set it, or start `rowmill up`"
        )

    def advice(self, server: Literal["database", "redis"]) -> str:
        """What to do about a server that does not answer."""
        if LOCAL_STACK.exists() and self.url(server) in LOCAL_STACK.read_text():
            return "the stack in this folder has stopped; start `rowmill up`"
        return f"check ROWMILL_{server.upper()}_URL"


def load_settings(*, find_stack: bool = True) -> Settings:
    named = os.environ.get("ROWMILL_CONFIG")
    path = Path(named or "rowmill.toml")
    members = _read_toml(path) if named or path.exists() else {}
    from_variables = {
        name: value
        for name in Settings.model_fields
        if name != "providers" and (value := os.environ.get(f"ROWMILL_{name.upper()}"))
    }
    members |= from_variables

    if find_stack and not members.keys() & {"database_url", "redis_url"} and LOCAL_STACK.exists():
        members |= json.loads(LOCAL_STACK.read_bytes())
    if LOCAL_PROVIDERS.exists() and isinstance(declared := members.get("providers", {}), dict):
        members["providers"] = _read_toml(LOCAL_PROVIDERS)["providers"] | declared

    try:
        return Settings.parse(members)
    except Invalid as invalid:
        lines = [
            f"ROWMILL_{str(problem.at[0]).upper()}: {problem.message}"
            if problem.at[0] in from_variables
            else f"{path}: {problem}"
            for problem in invalid.problems
        ]
        raise RowmillError("\n".join(lines)) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise RowmillError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise RowmillError(f"{path}: {error}") from None
