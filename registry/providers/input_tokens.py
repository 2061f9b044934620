"""The most input tokens that a request with images or documents can be billed.

Text is bounded by its bytes. An image is billed by its pixels and a document by its pages, however short its address.
"""

import binascii
from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

import msgspec

from registry.providers import attachments, pdfs, price_list
from registry.settings.providers import Provider

# OpenAI's models bill up to 30,000 patches at 1.2 tokens each, and gpt-4o-mini up to 48,169 tokens for its tiles.
_IMAGE_TOKENS = 50_000
# Anthropic scales an image down until it has at most 4,784 tokens.
_IMAGE_TOKENS_BY_SELLER = {"anthropic": 5000}
# Stands in for the context of a model that is not listed.
LARGEST_CONTEXT_TOKENS = 2_000_000
# These parts hold all that is billed for them, and none has more tokens than bytes.
_SELF_CONTAINED = ("text", "refusal", "input_audio", "thinking", "redacted_thinking", "tool_use", "tool_result")
# What is usual, for an estimate: a photograph, a page with its picture and its text, and the pages of an unseen file.
_USUAL_IMAGE_TOKENS, _USUAL_PAGE_TOKENS, _USUAL_PAGES = 1500, 2500, 5
# A bill above the bound raises the bound by this much more, since the next file may be larger still.
_MARGIN = 1.25


class RequestSize(NamedTuple):
    # The request's bytes, without those of its files.
    text_bytes: int
    # The tokens of its files.
    usual_tokens: int
    most_tokens: int


class InputTokens:
    """Bounds the input tokens of the requests to one model, and raises the bound if a bill ever exceeds it."""

    def __init__(self, provider: Provider, model: str) -> None:
        seller = price_list.seller_of(provider)
        listed = price_list.listed_price(seller, model) if seller else None
        self._context = (listed.context_tokens if listed else None) or LARGEST_CONTEXT_TOKENS
        self._image = provider.image_tokens or _IMAGE_TOKENS_BY_SELLER.get(seller or "", _IMAGE_TOKENS)
        self._document = provider.document_tokens or self._context
        self._learned = 0
        # Called with the tokens of a bill that has raised the bound.
        self.on_raise: Callable[[int], None] = lambda tokens: None

    def most(self, body: bytes) -> int:
        """Return the most input tokens of an encoded request."""
        size = self.size_of(body)
        return max(size.text_bytes + size.most_tokens, self._learned if size.most_tokens else 0)

    def learn(self, billed_tokens: int) -> None:
        """Note a bill for more input tokens than were reserved."""
        if billed_tokens > self._learned:
            self._learned = ceil(_MARGIN * billed_tokens)
            self.on_raise(billed_tokens)

    def size_of(self, body: bytes) -> RequestSize:
        """Measure an encoded request of any dialect."""
        sizes = [self._of_part(part) for part in attachments.parts_of(msgspec.json.decode(body))]
        # A provider refuses a request that exceeds the model's context, and does not bill it.
        most = min(self._context, sum(size.most_tokens for size in sizes))
        usual = min(most, sum(size.usual_tokens for size in sizes))
        return RequestSize(len(body) + sum(size.text_bytes for size in sizes), usual, most)

    def _of_part(self, part: dict[str, Any]) -> RequestSize:
        """Return what a part adds to the size of a request, whose bytes have all been counted as text."""
        source = part.get("source")
        is_plain_text = isinstance(source, dict) and source.get("type") == "text"
        if part.get("type") in _SELF_CONTAINED or is_plain_text or attachments.is_empty(part):
            return RequestSize(0, 0, 0)
        # A part of an unknown type, such as a video, is bounded like a document that cannot be seen.
        kind, url = attachments.location_of(part) or ("document", None)
        file = attachments.inline_file(url or "")
        text_bytes = -len(file.base64) if file else 0
        if kind == "image":
            return RequestSize(text_bytes, min(_USUAL_IMAGE_TOKENS, self._image), self._image)
        if not (extent := _extent(file) if file else None):
            return RequestSize(text_bytes, _USUAL_PAGES * _USUAL_PAGE_TOKENS, self._document)
        # The model is shown a picture of each page, and its text.
        most = min(self._document, extent.pages * self._image + extent.content_bytes)
        return RequestSize(text_bytes, extent.pages * _USUAL_PAGE_TOKENS, most)


def _extent(file: attachments.InlineFile) -> pdfs.PdfExtent | None:
    try:
        return pdfs.extent_of(binascii.a2b_base64(file.base64))
    except ValueError:
        return None
