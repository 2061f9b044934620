"""Requests to the HTTP API, and its errors."""

import os
import re
import ssl
from typing import Any, Protocol, Self
from urllib.parse import quote

import httpx
import msgspec

# An apply or a verify of a large table answers only when it is done.
_TIMEOUT = httpx.Timeout(900, connect=10)


class Typed(Protocol):
    """An instance of a class of `rowmill.declarations`."""

    def as_written(self) -> dict[str, Any]: ...


Declaration = dict[str, Any] | Typed


def _as_written(value: Any) -> Any:
    if not hasattr(value, "as_written"):
        raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
    return value.as_written()


class ApiError(Exception):
    """A failed request. `code` is an error code from docs/api.md, and `status` is None if no reply came."""

    def __init__(
        self, code: str, message: str, status: int | None = None, problems: list[dict[str, Any]] | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.status, self.problems = code, message, status, problems or []


class ApiTransport:
    """Sends requests to the HTTP API, for `rowmill.Client` and for commands that run with ROWMILL_URL."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float | None = None) -> None:
        """By default, the address and the token are those in ROWMILL_URL and ROWMILL_TOKEN."""
        self.url = (url or os.environ.get("ROWMILL_URL", "")).strip().rstrip("/").removesuffix("/api/v1")
        token = (token or os.environ.get("ROWMILL_TOKEN", "")).strip()
        if not self.url.lower().startswith(("http://", "https://")):
            raise ApiError(
                "bad_usage", "ROWMILL_URL should be the address of `rowmill serve`, such as http://127.0.0.1:8080"
            )
        if not (token.isascii() and token.isprintable() and token):
            raise ApiError(
                "unauthenticated", "ROWMILL_TOKEN should hold a token; `rowmill token create NAME` makes one"
            )
        self._http = httpx.Client(
            headers={"authorization": f"Bearer {token}"},
            timeout=timeout or _TIMEOUT,
            # Loading the certificates takes longer than most commands do.
            verify=self.url.lower().startswith("https://") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, values: dict[str, Any], result: Any, body: str | None = None) -> Any:
        """Send a request, and decode the reply as the type `result`. Raises ApiError.

        Each `{name}` in the path is filled from `values`. The other values form the query or the JSON body, unless
        `body` names the value that is the whole body.
        """
        values = dict(values)
        path = re.sub(r"\{(\w+)\}", lambda match: quote(str(values.pop(match[1])), safe=""), path)
        options: dict[str, Any] = {
            "content": msgspec.json.encode(values[body] if body else values, enc_hook=_as_written),
            "headers": {"content-type": "application/json"},
        }
        if method in ("GET", "DELETE"):
            options = {
                "params": {name: value for name, value in msgspec.to_builtins(values).items() if value is not None}
            }
        try:
            response = self._http.request(method, f"{self.url}/api/v1{path}", **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ApiError(
                "unavailable", f"cannot reach Rowmill: {error or type(error).__name__}; check ROWMILL_URL"
            ) from None
        status = response.status_code
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=result)
            error_ = msgspec.json.decode(response.content)["error"]
            refusal = ApiError(error_["code"], error_["message"], status, error_["problems"])
        except (msgspec.DecodeError, KeyError, TypeError):
            refusal = ApiError(
                "unavailable" if status >= 500 else "refused",
                f"the reply (HTTP {status}) is not one of this Rowmill's API; check ROWMILL_URL",
                status,
            )
        raise refusal
