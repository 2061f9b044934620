"""The operator's settings: `rowmill.toml`, overridden by `ROWMILL_<NAME>` variables."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from registry.errors import Problem, RowmillError, SafeError, suggest
from registry.settings import built_in_providers, connection_urls
from registry.settings.hubs import HubAccess, KaggleAccess
from registry.settings.notifications import Endpoint, Recipients, Smtp, is_email_address
from registry.settings.providers import Budget, Provider
from registry.settings.secrets import secret_in
from registry.settings.sections import After, Section
from registry.values import WRONG_TYPE, Before, Ceiling, Count, Limits, Listed, Real, Seconds, Share, Whole

T = TypeVar("T")

LOCAL_FOLDER = Path(".rowmill")
LOCAL_STACK = LOCAL_FOLDER / "stack.json"
LOCAL_PROVIDERS = LOCAL_FOLDER / "providers.toml"

Days = Annotated[Whole, Limits(ge=1, le=36_500)]
_FOR_EACH_COLOUR = Limits(min_length=3, max_length=3)
_CORES = min(8, os.cpu_count() or 1)


def _has_known_options(url: str) -> str:
    connection_urls.DIALECTS[connection_urls.dialect_of(url)].check_options(url)
    return url


class Connection(Section):
    """Another database that SQL pipelines and jobs may name."""

    url: Annotated[str, Limits(pattern=connection_urls.PATTERN), After(_has_known_options)]
    password_env: str | None = None
    writable: bool = False

    @property
    def dialect(self) -> str:
        return connection_urls.dialect_of(self.url)

    @property
    def password(self) -> str:
        return secret_in(self.password_env)


class ImageEncoder(Section):
    """An ONNX file that turns an image into a vector. The defaults are those of models trained on ImageNet."""

    path: str
    size: Annotated[Whole, Limits(ge=2, le=2048)] = 224
    mean: Annotated[tuple[Real, Real, Real], _FOR_EACH_COLOUR] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[Share, Share, Share], _FOR_EACH_COLOUR] = (0.229, 0.224, 0.225)
    output: str | None = None


Queue = Literal["default", "training"]
QUEUES: tuple[Queue, ...] = ("default", "training")


def _is_a_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise ValueError("should be up to 64 letters, digits, _, . or -")
    return name


def _merge_with_built_in(declared: Any) -> Any:
    return built_in_providers.merged_with(declared) if isinstance(declared, dict) else declared


def _path(written: Any) -> Path:
    if not isinstance(written, str | Path):
        raise ValueError(WRONG_TYPE[str])
    return Path(written)


def _network(written: Any) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(written))
    except ValueError:
        raise ValueError("should be an IP address, or a network such as 10.0.0.0/8") from None


class Settings(Section):
    """All of the operator's settings. docs/settings.md describes each field."""

    database_url: str | None = None
    redis_url: str | None = None
    environment: Annotated[str, After(_is_a_name)] = "default"
    accept_new_tables: Annotated[list[str], Listed] = []
    providers: Annotated[dict[str, Provider], Before(_merge_with_built_in)] = {}

    lease_seconds: Annotated[Real, Limits(ge=2, le=86_400)] = 15
    shutdown_seconds: Seconds = 60
    hang_seconds: Annotated[Real, Limits(ge=3, le=86_400)] = 60
    catalog_seconds: Seconds = 3
    stall_seconds: Annotated[Real, Limits(ge=1, le=86_400)] = 60
    database_connections: Annotated[Whole, Limits(ge=3, le=1000)] = 5

    sql_threads: Annotated[Whole, Limits(ge=1, le=1000)] = 4
    sql_timeout_seconds: Seconds = 600

    max_run_seconds: Seconds = 3600
    max_run_rows: Annotated[Ceiling, Limits(ge=1)] = 500_000_000
    max_run_bytes: Annotated[Ceiling, Limits(ge=1)] = 50_000_000_000
    connections: dict[str, Connection] = {}
    endpoints: dict[str, Endpoint] = {}
    smtp: Smtp | None = None
    kaggle: KaggleAccess = KaggleAccess()
    huggingface: HubAccess = HubAccess()
    public_url: Annotated[str, Limits(pattern=r"^https?://[^\s|]+$", max_length=500)] | None = None
    notify: Recipients = []
    notify_seconds: Annotated[Real, Limits(ge=0.01, le=3600)] = 5
    export_folder: Annotated[Path, Before(_path)] | None = None
    fetch_allow: Annotated[list[Annotated[IPv4Network | IPv6Network, Before(_network)]], Listed] = []
    trusted_code: Annotated[list[str], Listed] = []
    python_packages: Annotated[list[Annotated[str, Limits(pattern=r"^\w+(\.\w+)*$")]], Listed] = []
    function_seconds: Seconds = 60
    local_processes: Annotated[Whole, Limits(ge=1, le=1000)] = _CORES
    max_code_bytes: Annotated[Ceiling, Limits(ge=50_000_000)] = 2_000_000_000

    queues: Annotated[list[Queue], Listed, Limits(min_length=1)] = list(QUEUES)
    max_training_seconds: Seconds = 3600
    max_training_bytes: Annotated[Ceiling, Limits(ge=500_000_000)] = 4_000_000_000
    training_threads: Annotated[Whole, Limits(ge=1, le=1000)] = _CORES
    training_niceness: Annotated[Whole, Limits(ge=0, le=19)] = 10
    image_encoders: dict[str, ImageEncoder] = {}
    max_artifact_bytes: Annotated[Whole, Limits(ge=1, le=1_000_000_000)] = 250_000_000
    artifact_versions_kept: Count = 10

    default_daily_calls: Ceiling = 100_000
    max_attempts: Annotated[Whole, Limits(ge=1, le=1000)] = 6
    retry_seconds: Seconds = 2
    breaker_share: Share = 0.5
    breaker_min_sample: Annotated[Whole, Limits(ge=1, le=200)] = 20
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
    history_retention_days: Annotated[Whole, Limits(ge=32, le=36_500)] = 400

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    embedded_wheels_only: bool = False

    def contradictions(self) -> list[Problem]:
        return self.unknown_recipients(self.notify)

    def provider(self, name: str) -> Provider:
        return _named("provider", self.providers, name)

    def connection(self, name: str) -> Connection:
        return _named("connection", self.connections, name)

    def endpoint(self, name: str) -> Endpoint:
        return _named("endpoint", self.endpoints, name)

    def mail_server(self, to: Sequence[str]) -> Smtp:
        """Return the mail server, if it may be asked to send to these addresses."""
        if self.smtp is None:
            raise SafeError("email needs [smtp] in rowmill.toml")
        allowed = {address.lower() for address in self.smtp.recipients}
        if unlisted := [address for address in to if address.lower() not in allowed]:
            raise SafeError(f"{unlisted[0]} is not among the recipients under [smtp] in rowmill.toml")
        return self.smtp

    def require_recipient(self, recipient: str) -> None:
        if is_email_address(recipient):
            self.mail_server([recipient])
        else:
            self.endpoint(recipient)

    def unknown_recipients(self, notify: Sequence[str]) -> list[Problem]:
        """Return a problem for each item of a `notify` that is neither an endpoint nor a listed email address."""
        problems = []
        for position, recipient in enumerate(notify):
            try:
                self.require_recipient(recipient)
            except RowmillError as error:
                problems.append(Problem(("notify", position), str(error)))
        return problems

    def image_encoder(self, name: str) -> ImageEncoder:
        return _named("image_encoder", self.image_encoders, name)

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
        raise SafeError(f"no {what} is named {name!r}{hint}")
    return known[name]
