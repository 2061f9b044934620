"""Classifying a failed call: is it the fault of the row, of the set-up, or of the provider?

An error's message can echo the prompt, so the status and the error code count before any wording.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Literal

from msgspec import Struct

from registry.settings.network import PROXY_REFUSAL

# row:       this request will never succeed
# setup:     no request will succeed until an operator acts
# throttled: the provider's rate limit was hit
# reasoning: the model reasoned until the output cap; the row's fault if other rows are answered
# transient, timeout, rejected: the row's fault if other calls succeed, and otherwise the provider's or the set-up's
FaultKind = Literal["row", "setup", "throttled", "reasoning", "transient", "timeout", "rejected"]

# Returns a response's header by its lower-case name.
HeaderLookup = Callable[[str], str | None]

MAX_RETRY_AFTER = 3600

_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit_balance|spend_limit|usage_limit|billing")
_UNKNOWN_MODEL = {"model_not_found", "DeploymentNotFound"}
_ROW_CODES = {"context_length_exceeded", "exceed_context_size_error", "content_filter", "string_above_max_length"}
# Groq answers 400 with this code after its model has written an answer that breaks the schema.
_INVALID_ANSWER = "json_validate_failed"
# Groq's status for a flex tier that is full.
_NO_CAPACITY = 498
_CODE = re.compile(r"[A-Za-z_]{3,48}")


class Fault(Struct, frozen=True):
    """Why a call failed."""

    kind: FaultKind
    # Holds no row data and no API key, so it may go into logs and the status.
    summary: str
    # The provider's own message, with the API key removed. It may quote the row.
    message: str = ""
    retry_after: float | None = None
    # False if the request never reached the provider.
    sent: bool = True
    # The provider may have processed the request, so its worst cost counts as spent.
    maybe_billed: bool = False

    def __str__(self) -> str:
        return f"{self.summary}: {self.message}" if self.message else self.summary


def no_headers(name: str) -> None:
    """The `HeaderLookup` for a batch's results, which have no headers."""


def classify(status: int, body: bytes, header: HeaderLookup, key: str | None, now: datetime) -> Fault:
    """Classify a response that holds no reply. `key` is the API key, which is removed from the message."""
    text = body.decode(errors="replace")
    error = _error_object(text)
    details = error.get("details")
    fields = [error.get("code"), error.get("type"), details.get("error_code") if isinstance(details, dict) else None]
    codes = [code for code in fields if isinstance(code, str) and _CODE.fullmatch(code) and code != key]
    message = str(error.get("message") or text)
    message = (message.replace(key, "[key]") if key else message)[:2000].encode(errors="replace").decode()
    was_ok = status == HTTPStatus.OK
    # Some gateways send an error with the status 200, and put its real status in the body.
    if was_ok:
        status = _stated_status(error, codes) or status
    label = f"HTTP {status}" + (f" {codes[0]}" if codes else "")

    def fault(kind: FaultKind, summary: str) -> Fault:
        # A request that was turned away has cost nothing, whichever status came with the error.
        maybe_billed = (was_ok and kind not in ("setup", "throttled")) or _INVALID_ANSWER in codes
        retry_after = _retry_after(header, now) or _retry_delay(details)
        return Fault(kind, f"{summary} ({label})", message, retry_after, maybe_billed=maybe_billed)

    if status == HTTPStatus.PAYMENT_REQUIRED or any(map(_OUT_OF_CREDIT.search, codes)):
        return fault("setup", "the account is out of credit or over its quota")
    if status == HTTPStatus.UNAUTHORIZED or "API_KEY_INVALID" in _google_details(details, "reason"):
        return fault("setup", "the provider refuses the API key")
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return Fault("setup", PROXY_REFUSAL, sent=False)
    if status == HTTPStatus.NOT_FOUND or _UNKNOWN_MODEL.intersection(codes):
        return fault("setup", "the provider knows no such model, or base_url is wrong")
    if 300 <= status < 400:
        return fault("setup", "the provider redirects to another address; set base_url to it")
    # Waiting cannot help a request that is larger than the whole limit for a minute.
    is_too_large = status == HTTPStatus.TOO_MANY_REQUESTS and message.startswith("Request too large")
    if is_too_large or status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _ROW_CODES.intersection(codes):
        return fault("row", "the provider refuses this request")
    if status in (HTTPStatus.TOO_MANY_REQUESTS, _NO_CAPACITY):
        return fault("throttled", "the provider limits the rate")
    if 400 <= status < 500 and status not in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT):
        return fault("rejected", "the provider rejects the request")
    return fault("transient", "the reply is no answer" if status < 300 else "the provider fails")


def _stated_status(error: dict[str, Any], codes: list[str]) -> int | None:
    """Return the status that an error gives for itself, as a number, as text or by its name."""
    for field in "code", "status", "status_code":
        if re.fullmatch(r"[1-5][0-9][0-9]", str(error.get(field))):
            return int(error[field])
    return HTTPStatus.TOO_MANY_REQUESTS.value if any(code.startswith("rate_limit") for code in codes) else None


def _error_object(text: str) -> dict[str, Any]:
    """Return the error object of a response's body, in any of the shapes that servers use."""
    try:
        error = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    error = error[0] if isinstance(error, list) and error else error
    error = error.get("error", error) if isinstance(error, dict) else error
    return error if isinstance(error, dict) else {"message": error}


def _google_details(details: Any, field: str) -> list[str]:
    """Return a field's values among the details of an error of Gemini's, which are a list of objects."""
    entries = details if isinstance(details, list) else []
    return [str(entry[field]) for entry in entries if isinstance(entry, dict) and field in entry]


def _retry_delay(details: Any) -> float | None:
    """Gemini gives the time to wait in its error, as in "17s", and sends no header for it."""
    for delay in _google_details(details, "retryDelay"):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?s", delay):
            return min(float(delay[:-1]), MAX_RETRY_AFTER)
    return None


def _retry_after(header: HeaderLookup, now: datetime) -> float | None:
    """Return the seconds to wait. As in the providers' own SDKs, milliseconds go first, then seconds, then a date."""
    readers: list[tuple[str, Callable[[str], float]]] = [
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: (parsedate_to_datetime(value) - now).total_seconds()),
    ]
    for name, read in readers:
        with suppress(ValueError, TypeError, OverflowError):
            if (seconds := read(header(name) or "")) > 0:
                return min(seconds, MAX_RETRY_AFTER)
    return None
