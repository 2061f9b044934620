"""The HTTP client for live calls to a provider, and the connection settings that the batch client shares."""

import asyncio
from collections.abc import Awaitable
from datetime import timedelta
from functools import cache
from typing import TypeVar
from urllib.parse import urlsplit

from pyreqwest import exceptions
from pyreqwest.client import BaseClientBuilder, ClientBuilder
from pyreqwest.http import Url

from registry.providers.bounds import OVERSIZED
from registry.providers.faults import Fault
from registry.providers.pricing import Cost
from registry.providers.replies import Reply
from registry.settings import network
from registry.settings.model import Settings
from registry.settings.providers import Provider
from registry.transforms.per_row.destinations import HttpDestination
from workers.backends.backend import Backend
from workers.backends.credentials import Credentials, CredentialSource

_CONNECT_SECONDS = 10
# Common servers close a connection that has been idle for five seconds, perhaps just as a request is sent on it.
_IDLE_SECONDS = 4

BAD_ADDRESS = Fault("setup", "the provider's base_url is not a valid address", sent=False)

Builder = TypeVar("Builder", bound=BaseClientBuilder)
_parse_url = cache(Url)


def configured(builder: Builder, provider: Provider) -> Builder:
    """Apply Rowmill's timeouts and redirect policy to a client builder."""
    return (
        builder.user_agent("rowmill")
        .timeout(timedelta(seconds=provider.timeout_seconds))
        .connect_timeout(timedelta(seconds=min(_CONNECT_SECONDS, provider.timeout_seconds / 2)))
        .pool_idle_timeout(timedelta(seconds=_IDLE_SECONDS))
        # A redirect would send the key and the row to an address that no operator chose.
        .follow_redirects(False)
    )


def connection_fault(provider: Provider, error: exceptions.RequestError) -> Fault:
    """Classify a request that failed without a response."""
    # pyreqwest calls every failure before the response a connect error. Only the causes tell whether anything was sent.
    causes = "\n".join(cause["message"] for cause in error.details.get("causes") or ())
    if "(Connect)" in causes:
        if problem := network.setup_problem(causes):
            return Fault("setup", f"cannot connect to the provider: {problem}", sent=False)
        address = urlsplit(provider.base_url)
        route = " through the proxy" if network.proxy_for(address.scheme, address.netloc) else ""
        return Fault("transient", f"cannot connect to the provider{route}", sent=False)
    if isinstance(error, exceptions.RequestTimeoutError):
        return Fault("timeout", f"no answer within {provider.timeout_seconds:g} s", maybe_billed=True)
    return Fault("transient", "the connection broke before the answer came", maybe_billed=True)


class ProviderClient:
    """A pool of connections to a provider."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._credentials = CredentialSource(provider)
        # Credentials that never expire are given to the client once, which saves converting them for each call.
        self._fixed = None if provider.api_key_command else self._credentials.get()
        headers = self._fixed.headers if isinstance(self._fixed, Credentials) else {}
        builder = configured(ClientBuilder(), provider)
        self._http = builder.default_headers({"content-type": "application/json", **headers}).build()

    async def post(
        self, destination: HttpDestination, body: bytes, worst: Cost, *, may_renew_key: bool = True
    ) -> Reply | Fault:
        """Make a call, and read no more of its response than the destination allows."""
        credentials = self._fixed or self._credentials.cached() or await asyncio.to_thread(self._credentials.get)
        if isinstance(credentials, Fault):
            return credentials
        max_reply_bytes = destination.max_reply_bytes(worst)
        try:
            request = self._http.post(_parse_url(destination.url)).body_bytes(body)
            if not self._fixed:
                request = request.headers(credentials.headers)
            async with request.build_streamed() as response:
                status, header = response.status, response.get_header
                content = await response.body_reader.read(max_reply_bytes + 1) or b""
        except ValueError:
            return BAD_ADDRESS
        except exceptions.RequestError as error:
            return connection_fault(self._provider, error)
        destination.limits.read(status, header)
        if status == 200 and len(content) > max_reply_bytes:
            return OVERSIZED
        if status == 401 and may_renew_key and self._credentials.note_refusal(credentials):
            return await self.post(destination, body, worst, may_renew_key=False)
        result = destination.read_response(status, content, header, credentials.key)
        return credentials.redacted(result) if isinstance(result, Fault) else result

    async def close(self) -> None:
        await self._http.close()


class HttpBackend(Backend[HttpDestination]):
    """Keeps a client for each provider."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients: dict[str, ProviderClient] = {}

    def send(self, destination: HttpDestination, body: bytes, worst: Cost) -> Awaitable[Reply | Fault]:
        name = destination.provider
        if name not in self._clients:
            self._clients[name] = ProviderClient(self._settings.provider(name))
        return self._clients[name].post(destination, body, worst)

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients.values()))
