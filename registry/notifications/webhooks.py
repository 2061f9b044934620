"""Posting a message to one of the operator's endpoints, signed as Standard Webhooks specifies."""

import hmac
import re
import time
from base64 import b64decode, b64encode

import httpx

from registry.connectors.downloads import TRANSIENT_STATUSES
from registry.db.statements import as_json
from registry.errors import Deferred, SafeError, Unreachable
from registry.notifications.events import Message
from registry.notifications.payloads import PAYLOADS
from registry.settings import network
from registry.settings.model import Settings

_TIMEOUT_SECONDS = 15
_MAX_REPLY_BYTES = 1000
# Teams' older connectors report a failure in the body of a 200.
_TEAMS_FAILURE = re.compile(rb"Microsoft Teams endpoint returned HTTP error (\d{3})")
# Slack names its reason in one word, such as channel_is_archived.
_SLACK_REASON = re.compile(rb"[a-z_]{1,50}")


def signature(secret: str, message_id: str, timestamp: str, body: bytes) -> str:
    key = b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    return "v1," + b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


def post(settings: Settings, name: str, message: Message, message_id: str) -> int:
    """Post the message, and return the reply's status. Raises Unreachable if the fault may pass, or RowmillError."""
    endpoint, timestamp = settings.endpoint(name), str(int(time.time()))
    body = as_json(PAYLOADS[endpoint.format](message)).encode()
    headers = {
        "content-type": "application/json",
        "idempotency-key": message_id,
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
    }
    if secret := endpoint.secret:
        try:
            headers["webhook-signature"] = signature(secret, message_id, timestamp, body)
        except ValueError:
            raise SafeError(f"{endpoint.secret_env} starts with whsec_, so the rest of it should be Base64") from None
    try:
        with httpx.stream("POST", endpoint.address, content=body, headers=headers, timeout=_TIMEOUT_SECONDS) as reply:
            start = b"" if endpoint.format == "standard" else next(reply.iter_bytes(_MAX_REPLY_BYTES), b"")
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        # The endpoint's address may contain a secret, so the error's text is left out.
        problem = network.setup_problem(str(error)) or type(error).__name__
        raise Unreachable(f"the endpoint {name} cannot be reached: {problem}") from None

    status = int(failure[1]) if (failure := _TEAMS_FAILURE.search(start)) else reply.status_code
    if 200 <= status < 300:
        return status
    refusal = f"the endpoint {name} answers HTTP {status}"
    if endpoint.format == "slack" and _SLACK_REASON.fullmatch(start):
        refusal += f" ({start.decode()})"
    if status not in TRANSIENT_STATUSES:
        raise SafeError(refusal)
    if re.fullmatch(r"[0-9]{1,6}", wait := reply.headers.get("retry-after", "")):
        raise Deferred(refusal, seconds=int(wait))
    raise Unreachable(refusal)
