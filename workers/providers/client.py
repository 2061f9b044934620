"""One provider's connections."""

import os
from datetime import timedelta
from functools import cache

from pyreqwest import exceptions
from pyreqwest.client import ClientBuilder
from pyreqwest.http import Url

from registry.prompts import dialects
from registry.settings import Provider
from workers.providers import faults
from workers.providers.faults import Fault
from workers.providers.replies import Reply, read_reply

_CONNECT_SECONDS = 10
# Below the five seconds after which common servers close an idle connection, perhaps under a request just sent.
_IDLE_SECONDS = 4

_parsed = cache(Url)


class Client:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._key = os.environ.get(provider.api_key_env or "", "").strip() or None
        self._setup_fault = None
        if provider.api_key_env and not (self._key and self._key.isascii() and self._key.isprintable()):
            fault = "holds characters that no key has" if self._key else "is not set"
            self._setup_fault = Fault("setup", f"{provider.api_key_env} {fault} on the worker", sent=False)
            self._key = None
        self._http = (
            ClientBuilder()
            .default_headers(dialects.headers(provider, self._key))
            .user_agent("rowmill")
            .timeout(timedelta(seconds=provider.timeout_seconds))
            .connect_timeout(timedelta(seconds=min(_CONNECT_SECONDS, provider.timeout_seconds / 2)))
            .pool_idle_timeout(timedelta(seconds=_IDLE_SECONDS))
            # A redirect would carry the key, and the row, to an address that no operator chose.
            .follow_redirects(False)
            .build()
        )

    async def post(self, url: str, body: bytes) -> Reply | Fault:
        if self._setup_fault:
            return self._setup_fault
        try:
            response = await self._http.post(_parsed(url)).body_bytes(body).build().send()
            content = await response.bytes()
        except ValueError:
            return Fault("setup", "the provider's base_url is not a valid address", sent=False)
        except exceptions.RequestError as error:
            return self._broken(error)
        if response.status == 200 and (reply := read_reply(self._provider.api, content)):
            return reply
        return faults.classify(response.status, response.get_header, bytes(content), self._key)

    def _broken(self, error: exceptions.RequestError) -> Fault:
        # The library names every failure before the reply a connect error. Only the causes tell if anything was sent.
        if any("(Connect)" in cause["message"] for cause in error.details.get("causes") or ()):
            return Fault("passing", "cannot connect to the provider", sent=False)
        if isinstance(error, exceptions.RequestTimeoutError):
            return Fault("timeout", f"no answer within {self._provider.timeout_seconds:g} s", maybe_billed=True)
        return Fault("passing", "the connection broke before the answer came", maybe_billed=True)

    async def close(self) -> None:
        await self._http.close()
