"""One provider's connections."""

import os
from datetime import timedelta
from functools import cache
from typing import TypeVar

from pyreqwest import exceptions
from pyreqwest.client import BaseClientBuilder, ClientBuilder
from pyreqwest.http import Url

from registry.providers import dialects, faults
from registry.providers.bounds import OVERSIZED
from registry.providers.faults import Fault
from registry.providers.replies import Reply, read_reply
from registry.settings.model import Provider

_CONNECT_SECONDS = 10
# Below the five seconds after which common servers close an idle connection, perhaps under a request just sent.
_IDLE_SECONDS = 4

BAD_ADDRESS = Fault("setup", "the provider's base_url is not a valid address", sent=False)

Builder = TypeVar("Builder", bound=BaseClientBuilder)
_parsed = cache(Url)


def api_key(provider: Provider) -> tuple[str | None, Fault | None]:
    key = os.environ.get(provider.api_key_env or "", "").strip() or None
    if provider.api_key_env and not (key and key.isascii() and key.isprintable()):
        fault = "holds characters that no key has" if key else "is not set"
        return None, Fault("setup", f"{provider.api_key_env} {fault} on the worker", sent=False)
    return key, None


def configured(builder: Builder, provider: Provider) -> Builder:
    return (
        builder.user_agent("rowmill")
        .timeout(timedelta(seconds=provider.timeout_seconds))
        .connect_timeout(timedelta(seconds=min(_CONNECT_SECONDS, provider.timeout_seconds / 2)))
        .pool_idle_timeout(timedelta(seconds=_IDLE_SECONDS))
        # A redirect would carry the key, and the row, to an address that no operator chose.
        .follow_redirects(False)
    )


def broken(provider: Provider, error: exceptions.RequestError) -> Fault:
    # The library names every failure before the reply a connect error. Only the causes tell if anything was sent.
    if any("(Connect)" in cause["message"] for cause in error.details.get("causes") or ()):
        return Fault("transient", "cannot connect to the provider", sent=False)
    if isinstance(error, exceptions.RequestTimeoutError):
        return Fault("timeout", f"no answer within {provider.timeout_seconds:g} s", maybe_billed=True)
    return Fault("transient", "the connection broke before the answer came", maybe_billed=True)


class Client:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._key, self._setup_fault = api_key(provider)
        headers = {"content-type": "application/json", **dialects.credentials(provider, self._key)}
        self._http = configured(ClientBuilder(), provider).default_headers(headers).build()

    async def post(self, url: str, body: bytes, max_reply_bytes: int) -> Reply | Fault:
        if self._setup_fault:
            return self._setup_fault
        try:
            async with self._http.post(_parsed(url)).body_bytes(body).build_streamed() as response:
                status, header = response.status, response.get_header
                content = await response.body_reader.read(max_reply_bytes + 1) or b""
        except ValueError:
            return BAD_ADDRESS
        except exceptions.RequestError as error:
            return broken(self._provider, error)
        if status == 200 and len(content) > max_reply_bytes:
            return OVERSIZED
        if status == 200 and (reply := read_reply(self._provider.api, content)):
            return reply
        return faults.classify(status, header, bytes(content), self._key)

    async def close(self) -> None:
        await self._http.close()
