"""The one parser of ROWMILL_REDIS_URL. Every connection to Redis, Celery's too, is made from its result."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from registry.errors import RowmillError, suggest

_SCHEMES = ("redis", "rediss", "redis+sentinel", "rediss+sentinel", "unix")
_REDIS_PORT, _SENTINEL_PORT = 6379, 26379
_DEFAULTS = {"socket_timeout": 5, "socket_connect_timeout": 2, "health_check_interval": 5}
_TLS_DEFAULTS = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}


@dataclass(frozen=True)
class RedisAddress:
    # The server, or the Sentinels. Empty for a Unix socket, whose path is among the options.
    hosts: list[tuple[str, int]]
    uses_tls: bool
    # The name under which the Sentinels know the primary.
    service: str | None
    # Arguments of redis-py's connections to Redis, and to the Sentinels.
    options: dict[str, Any] = field(repr=False)
    sentinel_options: dict[str, Any] = field(repr=False)


def parse(url: str) -> RedisAddress:
    """Parse the URL. Raises RowmillError, which quotes no value: any part of a malformed URL may be a password."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise _malformed() from None
    if parts.scheme not in _SCHEMES or parts.fragment:
        raise _malformed()
    uses_tls, uses_sentinel = parts.scheme.startswith("rediss"), parts.scheme.endswith("+sentinel")
    credentials, _, hosts = parts.netloc.rpartition("@")
    username, _, password = credentials.partition(":")
    options: dict[str, Any] = _DEFAULTS | (_TLS_DEFAULTS if uses_tls else {})
    options |= {name: unquote(value) for name, value in [("username", username), ("password", password)] if value}

    service, addresses = None, []
    if parts.scheme == "unix":
        if hosts or not parts.path:
            raise RowmillError("ROWMILL_REDIS_URL should look like unix:///path/to/redis.sock?db=0")
        options["path"] = unquote(parts.path)
    else:
        database = parts.path.strip("/")
        if uses_sentinel:
            service, _, database = database.partition("/")
        addresses = [_host_and_port(host, uses_sentinel) for host in hosts.split(",")]
        if service == "" or not re.fullmatch(r"[0-9]*", database) or (len(addresses) > 1 and not uses_sentinel):
            raise _malformed(uses_sentinel)
        options |= {"db": int(database or 0), "socket_keepalive": True}

    options |= _query_options(parts.query, uses_tls, uses_sentinel)
    sentinel_options = {name: value for name, value in options.items() if name.startswith(("socket_", "ssl_"))}
    sentinel_options |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    if parts.scheme == "unix":
        options.pop("socket_keepalive", None)
    return RedisAddress(addresses, uses_tls, service and unquote(service), options, sentinel_options)


def _malformed(uses_sentinel: bool = False) -> RowmillError:
    if uses_sentinel:
        example = "redis+sentinel://:password@host1:26379,host2:26379/service/0"
    else:
        example = "redis://:password@host:6379/0, or start with rediss://, redis+sentinel:// or rediss+sentinel://"
    return RowmillError(f"ROWMILL_REDIS_URL should look like {example}; percent-encode any / ? or # in a password")


def _host_and_port(text: str, uses_sentinel: bool) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        return unquote(parts.hostname or "localhost"), parts.port or (_SENTINEL_PORT if uses_sentinel else _REDIS_PORT)
    except ValueError:
        raise _malformed(uses_sentinel) from None


def _query_options(query: str, uses_tls: bool, uses_sentinel: bool) -> dict[str, Any]:
    options = {}
    for name, text in parse_qsl(query):
        if name not in _OPTIONS:
            hint = suggest(name, _OPTIONS) or f"; the options are {', '.join(_OPTIONS)}"
            raise RowmillError(f"ROWMILL_REDIS_URL has an unknown option{hint}")
        if name.startswith("ssl_") and not uses_tls:
            raise RowmillError(f"ROWMILL_REDIS_URL: {name} needs TLS; start the URL with rediss")
        if name.startswith("sentinel_") and not uses_sentinel:
            raise RowmillError(f"ROWMILL_REDIS_URL: {name} needs a URL that starts with redis+sentinel://")
        convert, expected = _OPTIONS[name]
        try:
            options[name] = convert(text)
        except (ValueError, KeyError, OSError):
            raise RowmillError(f"ROWMILL_REDIS_URL: {name} should be {expected}") from None
    return options


def _whole_number(text: str) -> int:
    if not text.isdecimal():
        raise ValueError
    return int(text)


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 86_400:
        raise ValueError
    return float(text)


def _existing_path(text: str) -> str:
    Path(text).stat()
    return text


def _one_of(values: dict[str, Any]) -> Callable[[str], Any]:
    return lambda text: values[text.lower()]


_TEXT = str, "text"
_WHOLE_NUMBER = _whole_number, "a whole number"
_SECONDS = _seconds, "a number of seconds above 0"
_PATH = _existing_path, "a path that exists"
_FLAG = _one_of({"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}), "true or false"
# redis-py writes `required`, and Celery `CERT_REQUIRED`.
_LEVELS = {prefix + level: level for level in ("required", "optional", "none") for prefix in ("", "cert_")}

# For each option, its converter and what it expects.
_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "db": _WHOLE_NUMBER,
    "username": _TEXT,
    "password": _TEXT,
    "client_name": _TEXT,
    "protocol": (_one_of({"2": 2, "3": 3}), "2 or 3"),
    "socket_timeout": _SECONDS,
    "socket_connect_timeout": _SECONDS,
    "socket_keepalive": _FLAG,
    "retry_on_timeout": _FLAG,
    "health_check_interval": _WHOLE_NUMBER,
    "ssl_ca_certs": _PATH,
    "ssl_ca_path": _PATH,
    "ssl_certfile": _PATH,
    "ssl_keyfile": _PATH,
    "ssl_password": _TEXT,
    "ssl_cert_reqs": (_one_of(_LEVELS), "required, optional or none"),
    "ssl_check_hostname": _FLAG,
    "sentinel_username": _TEXT,
    "sentinel_password": _TEXT,
}
