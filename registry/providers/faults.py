"""Whose fault a failed call is. Error bodies can echo the prompt, so status and code count before any wording."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Literal

from msgspec import Struct

# row:       this row will never pass
# setup:     no row will pass until somebody acts
# throttled: too fast
# passing, timeout, rejected: the row's fault if other calls succeed, and otherwise the provider's or the set-up's
FaultKind = Literal["row", "setup", "throttled", "transient", "timeout", "rejected"]

MAX_RETRY_AFTER = 3600

_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit_balance|spend_limit|billing")
_UNKNOWN_MODEL = {"model_not_found", "DeploymentNotFound"}
_ROW_CODES = {"context_length_exceeded", "exceed_context_size_error", "content_filter", "string_above_max_length"}
_CODE = re.compile(r"[A-Za-z_]{3,48}")


class Fault(Struct, frozen=True):
    kind: FaultKind
    # Holds nothing of a row or a key, so it may go into logs and the status.
    summary: str
    # The provider's own words, without the key. They may quote the row.
    words: str = ""
    retry_after: float | None = None
    sent: bool = True
    maybe_billed: bool = False

    def __str__(self) -> str:
        return f"{self.summary}: {self.words}" if self.words else self.summary


def classify(status: int, header: Callable[[str], str | None], body: bytes, key: str | None) -> Fault:
    text = body.decode(errors="replace")
    error = _error_object(text)
    details = error.get("details")
    fields = [error.get("code"), error.get("type"), details.get("error_code") if isinstance(details, dict) else None]
    codes = [code for code in fields if isinstance(code, str) and _CODE.fullmatch(code) and code != key]
    words = str(error.get("message") or text)
    words = (words.replace(key, "[key]") if key else words)[:2000].encode(errors="replace").decode()
    was_ok = status == HTTPStatus.OK
    if was_ok and isinstance(error.get("code"), int):
        status = error["code"]
    label = f"HTTP {status}" + (f" {codes[0]}" if codes else "")

    def fault(kind: FaultKind, summary: str) -> Fault:
        return Fault(kind, f"{summary} ({label})", words, _retry_after(header), maybe_billed=was_ok)

    if status == HTTPStatus.PAYMENT_REQUIRED or any(map(_OUT_OF_CREDIT.search, codes)):
        return fault("setup", "the account is out of credit or over its quota")
    if status == HTTPStatus.UNAUTHORIZED:
        return fault("setup", "the provider refuses the API key")
    if status == HTTPStatus.NOT_FOUND or _UNKNOWN_MODEL.intersection(codes):
        return fault("setup", "the provider knows no such model, or base_url is wrong")
    if 300 <= status < 400:
        return fault("setup", "the provider redirects to another address; set base_url to it")
    # Waiting cannot help a request that is larger than the whole limit for a minute.
    is_too_large = status == HTTPStatus.TOO_MANY_REQUESTS and words.startswith("Request too large")
    if is_too_large or status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _ROW_CODES.intersection(codes):
        return fault("row", "the provider refuses this request")
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return fault("throttled", "the provider limits the rate")
    if 400 <= status < 500 and status not in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT):
        return fault("rejected", "the provider rejects the request")
    return fault("transient", "the reply is no answer" if status < 300 else "the provider fails")


def _error_object(text: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    found = found[0] if isinstance(found, list) and found else found
    found = found.get("error", found) if isinstance(found, dict) else found
    return found if isinstance(found, dict) else {"message": found}


def _retry_after(header: Callable[[str], str | None]) -> float | None:
    """In the order of the providers' own SDKs: milliseconds, seconds, a date."""
    readers: list[tuple[str, Callable[[str], float]]] = [
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()),
    ]
    for name, read in readers:
        with suppress(ValueError, TypeError, OverflowError):
            if (seconds := read(header(name) or "")) > 0:
                return min(seconds, MAX_RETRY_AFTER)
    return None
