"""A provider's API key and headers, from the environment or from a command that prints an expiring token."""

import math
import os
import subprocess
import threading
import time
from typing import NamedTuple

from msgspec import structs

from registry.providers.dialects import dialect_of
from registry.providers.faults import Fault
from registry.settings.providers import FromEnvironment, Provider

# Azure's command line hands out a cached token for as long as that is valid for five more minutes.
_TOKEN_SECONDS = 240
# A command that has failed, or whose token was refused, is not run again sooner than this.
_RERUN_SECONDS = 1
_COMMAND_TIMEOUT_SECONDS = 30


class Credentials(NamedTuple):
    key: str | None
    # All the headers of a request, including the key.
    headers: dict[str, str]
    # The values of the headers that come from the environment.
    header_secrets: list[str]

    def redacted(self, fault: Fault) -> Fault:
        """Remove the headers' secrets from the provider's message. The dialect has removed the key."""
        message = fault.message
        for secret in self.header_secrets:
            message = message.replace(secret, "[key]")
        return structs.replace(fault, message=message)


class _Unavailable(Exception):
    """The message says which secret is missing or malformed, and never holds one."""


class CredentialSource:
    """Keeps one provider's credentials current. Threads may share it."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._lock = threading.Lock()
        self._current: Credentials | Fault | None = None
        self._read_at = -math.inf
        self._expires_at = -math.inf

    def cached(self) -> Credentials | Fault | None:
        """Return what `get` would return, or None if `get` would have to block."""
        return self._current if time.monotonic() < self._expires_at else None

    def get(self) -> Credentials | Fault:
        """Return the credentials, or the fault to report in place of a call. This may run the provider's command."""
        with self._lock:
            if current := self.cached():
                return current
            try:
                current, seconds = self._read(), _TOKEN_SECONDS
            except _Unavailable as error:
                current, seconds = Fault("setup", f"{error} on the worker", sent=False), _RERUN_SECONDS
            self._current, self._read_at = current, time.monotonic()
            self._expires_at = self._read_at + seconds if self._provider.api_key_command else math.inf
            return current

    def note_refusal(self, refused: Credentials) -> bool:
        """Note that the provider has answered 401. Return whether `get` may now give another key."""
        if refused is not self._current:
            return True
        if not self._provider.api_key_command:
            return False
        self._expires_at = min(self._expires_at, self._read_at + _RERUN_SECONDS)
        return self.cached() is None

    def _read(self) -> Credentials:
        provider = self._provider
        key = None
        if provider.api_key_command:
            key = _from_command(provider.api_key_command)
        elif provider.api_key_env:
            key = _from_environment(provider.api_key_env)
        headers, secrets = dialect_of(provider).headers(key), []
        for name, value in provider.headers.items():
            if isinstance(value, FromEnvironment):
                value = _from_environment(value.env)
                secrets.append(value)
            headers[name.lower()] = value
        return Credentials(key, headers, secrets)


def _from_environment(variable: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not secret:
        raise _Unavailable(f"{variable} is not set")
    if not (secret.isascii() and secret.isprintable()):
        raise _Unavailable(f"{variable} holds characters that no key has")
    return secret


def _from_command(command: list[str]) -> str:
    """What the command prints may hold secrets, so no message repeats it."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_TIMEOUT_SECONDS)
    except OSError as error:
        raise _Unavailable(f"api_key_command cannot start {command[0]} ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise _Unavailable(f"api_key_command did not end within {_COMMAND_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        raise _Unavailable(f"api_key_command ended with the status {done.returncode}")
    words = done.stdout.decode(errors="replace").split()
    if len(words) != 1 or not (words[0].isascii() and words[0].isprintable()):
        raise _Unavailable("api_key_command must print the key and nothing else, but did not")
    return words[0]
