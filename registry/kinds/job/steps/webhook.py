"""Send the run's status to one of the operator's endpoints, signed as Standard Webhooks specifies."""

import hmac
import time
from base64 import b64decode, b64encode
from typing import ClassVar

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.errors import RowmillError, Unreachable
from registry.kinds.job.context import StepContext
from registry.kinds.job.outline import When
from registry.kinds.job.step import Step
from registry.settings import network
from registry.settings.model import Settings

_TIMEOUT_SECONDS = 15


def signature(secret: str, message_id: str, timestamp: str, body: bytes) -> str:
    key = b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    return "v1," + b64encode(hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")).decode()


class Webhook(Step):
    endpoint: str
    message: str | None = None

    runs_when: ClassVar[When] = "failed"
    only_reports: ClassVar = True

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        settings.endpoint(self.endpoint)

    def run(self, context: StepContext) -> None:
        import httpx

        from registry.connectors.downloads import TRANSIENT_STATUSES

        endpoint, values, timestamp = context.settings.endpoint(self.endpoint), context.values, str(int(time.time()))
        # A step's error may quote a row, so only the states are sent.
        steps = {
            name: state.state for name, state in context.states.items() if state.state not in ("queued", "running")
        }
        facts = {
            "job": context.run.pipeline,
            "run": context.run.id,
            "status": values["run.status"],
            "url": values["run.url"],
        }
        body = as_json(facts | {"message": self.message and context.fill(self.message), "steps": steps}).encode()
        headers = {
            "content-type": "application/json",
            "idempotency-key": context.receipt,
            "webhook-id": context.receipt,
            "webhook-timestamp": timestamp,
            "webhook-signature": signature(endpoint.secret, context.receipt, timestamp, body),
        }
        try:
            with httpx.stream(
                "POST", endpoint.url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS
            ) as response:
                status = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # The endpoint's address may contain a secret, so the error's text is left out.
            problem = network.setup_problem(str(error)) or type(error).__name__
            raise Unreachable(f"the endpoint {self.endpoint} cannot be reached: {problem}") from None
        if not 200 <= status < 300:
            raise (Unreachable if status in TRANSIENT_STATUSES else RowmillError)(
                f"the endpoint {self.endpoint} answers HTTP {status}"
            )
        context.log(f"HTTP {status}")
        context.done()
