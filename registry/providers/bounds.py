"""Upper bounds on the size of a reply and on its reported usage.

A faulty gateway can send far more than a request allows. Reading it all would exhaust the worker's memory, and
recording its usage would use up a budget with money that was never spent.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from registry.providers.attachments import has_attachments
from registry.providers.faults import Fault
from registry.providers.input_tokens import LARGEST_CONTEXT_TOKENS
from registry.providers.pricing import Cost
from registry.providers.replies import Reply, Tokens

# The longest token in OpenAI's vocabularies has 128 bytes. Ordinary text has about four bytes a token.
_ANSWER_BYTES_PER_TOKEN = 128
# In the reply's JSON, text is escaped, and some gateways repeat the model's reasoning.
_BODY_BYTES_PER_TOKEN = 256
# With `logprobs`, each token comes with up to 20 alternatives.
_LOGPROBS_BYTES_PER_TOKEN = 8192
_ENVELOPE_BYTES = 256 * 1024
# Providers bill for tokens that the request does not show: a gateway's system prompt, or reasoning beyond the cap.
_HIDDEN_TOKENS = 32_768

OVERSIZED = Fault("rejected", "the reply is larger than the request's max_tokens allows", maybe_billed=True)


class ReplyBounds:
    """The bounds for the requests built from a form. In each method, `worst` is the request's reserved cost."""

    def __init__(self, form: Mapping[str, Any]) -> None:
        self._bytes_per_token = _LOGPROBS_BYTES_PER_TOKEN if form.get("logprobs") else _BODY_BYTES_PER_TOKEN
        # A file may be billed above its bound, and such a bill must be believed so that the bound can be raised.
        self._hidden_input = LARGEST_CONTEXT_TOKENS if has_attachments(form) else _HIDDEN_TOKENS

    def body_bytes(self, worst: Cost) -> int:
        """Return the most bytes to read of a response. There is room for an error that quotes the whole request."""
        return _ENVELOPE_BYTES + 2 * worst.input_tokens + self._bytes_per_token * worst.output_tokens

    def checked(self, worst: Cost, result: Reply | Fault) -> Reply | Fault:
        """Turn a reply that is too long into a fault, and drop a usage that cannot be true."""
        if isinstance(result, Fault):
            return result
        if len(result.text) > _ANSWER_BYTES_PER_TOKEN * worst.output_tokens:
            return OVERSIZED
        if result.tokens and not self._is_credible(worst, result.tokens):
            return structs.replace(result, tokens=None)
        return result

    def _is_credible(self, worst: Cost, tokens: Tokens) -> bool:
        input_tokens, cached, written, output_tokens, reasoning = tokens
        most_input, most_output = worst.input_tokens + self._hidden_input, worst.output_tokens + _HIDDEN_TOKENS
        return (
            0 <= input_tokens <= most_input
            and 0 <= cached <= cached + written <= most_input
            and 0 <= output_tokens <= most_output
            and 0 <= reasoning <= most_output
        )
