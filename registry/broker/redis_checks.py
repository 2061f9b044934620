"""Checks that Redis accepts Rowmill's commands. PING is not enough: a replica or a restricted user answers it too."""

import re
import threading
import time
from collections.abc import Iterable
from secrets import token_hex

import redis
from redis.exceptions import NoPermissionError, ReadOnlyError, ResponseError

from registry.broker import redis_clients
from registry.logs import Trouble
from registry.settings.redis_urls import RedisAddress

_REPLICA = "Redis is a read-only replica; ROWMILL_REDIS_URL must name the primary, or its Sentinels"
_SCRIPT = "return 1"
# Redis names a script by its SHA-1.
_SCRIPT_SHA = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
_RECHECK_SECONDS = 0.5

# Commands with their arguments, by the name that an ACL rule gives each.
_Commands = dict[str, tuple[str, ...]]


class Unusable(redis.ConnectionError):
    """Redis cannot serve Rowmill. This is a connection error so that Celery retries at a steady pace."""


def queue_problem(client: redis.Redis, key_prefix: str) -> str | None:
    """Return what would keep Celery from sending or receiving, if anything. Raises RedisError if Redis is down."""
    return _problem(client, key_prefix, _queue_commands(key_prefix))


def problem(client: redis.Redis, key_prefix: str) -> str | None:
    """Return what would keep the fleet from using Redis, if anything."""
    try:
        return _problem(client, key_prefix, _queue_commands(key_prefix) | _rate_limiter_commands(key_prefix))
    except (redis.RedisError, OSError) as error:
        return describe(error)


def describe(error: BaseException) -> str:
    """Describe an error of Redis for an operator."""
    text = str(error).rstrip(".")
    if isinstance(error, Unusable):
        return text
    if isinstance(error, ReadOnlyError):
        return _REPLICA
    if isinstance(error, ResponseError):
        return f"Redis refuses a command: {text}"
    if refusal := re.search(r"certificate verify failed: [^(]*", text):
        return f"cannot reach Redis: {refusal[0].rstrip('. ')} (name a private CA with ?ssl_ca_certs=FILE)"
    if isinstance(error, redis.sentinel.MasterNotFoundError):
        # The rest of its message lists every setting of each Sentinel's connection.
        return f"cannot reach Redis: no Sentinel that answers knows a working primary for {_service_in(text)}"
    return f"cannot reach Redis: {text or type(error).__name__}"


def _service_in(message: str) -> str:
    return message.removeprefix("No master found for ").partition(" : ")[0]


def _queue_commands(key_prefix: str) -> _Commands:
    queue, set_key = f"{key_prefix}check:{token_hex(8)}", f"{key_prefix}check:set"
    return {
        "ping": ("PING",),
        "lpush": ("LPUSH", queue, "1"),
        "llen": ("LLEN", queue),
        "brpop": ("BRPOP", queue, "0.01"),
        # This also removes the list, which would otherwise stay behind if the user may not run BRPOP.
        "set": ("SET", queue, "1", "PX", "1"),
        "sadd": ("SADD", set_key, "1"),
        "multi": ("MULTI",),
        "exec": ("EXEC",),
    }


def _rate_limiter_commands(key_prefix: str) -> _Commands:
    return {
        "script|load": ("SCRIPT LOAD", _SCRIPT),
        "evalsha": ("EVALSHA", _SCRIPT_SHA, "0"),
        "time": ("TIME",),
        "get": ("GET", f"{key_prefix}check:absent"),
    }


def _problem(client: redis.Redis, key_prefix: str, commands: _Commands) -> str | None:
    pipeline = client.pipeline(transaction=False)
    for command in commands.values():
        pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
    replies = zip(commands, pipeline.execute(raise_on_error=False), strict=True)
    errors = {name: reply for name, reply in replies if isinstance(reply, Exception)}
    if not errors:
        return None
    if missing := _missing_permissions(errors.items(), key_prefix):
        return f"the Redis user lacks permissions; grant them with ACL SETUSER <user> {' '.join(missing)}"
    return describe(next(iter(errors.values())))


def _missing_permissions(errors: Iterable[tuple[str, Exception]], key_prefix: str) -> list[str]:
    """Return the ACL rules that would allow the refused commands. A refused EXEC shows as an aborted transaction."""
    rules = [
        f"+{name}" if "to run" in str(error) else f"~{key_prefix.partition(':')[0]}:*"
        for name, error in errors
        if isinstance(error, NoPermissionError) or "NOPERM" in str(error)
    ]
    return list(dict.fromkeys(rules))


class RedisMonitor:
    """Checks Redis regularly on its own thread, so that an idle process reports an outage too."""

    def __init__(self, address: RedisAddress, key_prefix: str, trouble: Trouble, seconds: float) -> None:
        self._client = redis_clients.client(address)
        self._key_prefix = key_prefix
        self._trouble = trouble
        self._seconds = seconds

    def start(self) -> None:
        threading.Thread(target=self._run, name="redis monitor", daemon=True).start()

    def _run(self) -> None:
        previous = None
        while True:
            current = problem(self._client, self._key_prefix)
            if current is None or current != previous:
                self._trouble.clear("redis")
            if current:
                self._trouble.note("redis", current)
                # The address may lead to another server by now.
                self._client.connection_pool.disconnect()
            previous = current
            time.sleep(min(_RECHECK_SECONDS, self._seconds) if current else self._seconds)
