"""A received request, in a form that is the same for every dialect."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Raw, Struct

from rowmill.testing.simulator.answers import NO_SCHEMA, AnswerGenerator, PackItem, generator_for
from rowmill.testing.simulator.attachments import Attachment, File, ImageUrl, Source
from rowmill.testing.simulator.behaviour import ScriptedAnswer
from rowmill.testing.simulator.schemas import Strictness
from rowmill.testing.simulator.wire import RequestHead

Cap = Annotated[int, Meta(ge=1)]

_REPAIR = "That answer was not valid:"


class BilledTokens(NamedTuple):
    """`input` includes `cached` and `cache_write`, and `output` includes `reasoning`."""

    input: int
    cached: int
    cache_write: int
    output: int
    reasoning: int


class CacheControl(Struct):
    type: Literal["ephemeral"]


class CacheBreakpoint(Struct):
    mode: Literal["explicit"]


class Block(Struct):
    type: str = "text"
    text: str = ""
    cache_control: CacheControl | None = None
    prompt_cache_breakpoint: CacheBreakpoint | None = None
    image_url: ImageUrl | None = None
    file: File | None = None
    source: Source | None = None


class Message(Struct):
    role: str
    content: str | list[Block] | None = None

    def blocks(self) -> Sequence[Block]:
        """Return the blocks of a content that is a list."""
        return self.content if isinstance(self.content, list) else ()

    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else "".join([block.text for block in content or ()])


class _Pack(Struct):
    items: list[PackItem]


_decode_pack = msgspec.json.Decoder(_Pack).decode


class EmbeddingOrder(NamedTuple):
    """What a call for embeddings asks for."""

    texts: list[str]
    dimensions: int | None
    in_base64: bool
    # Whether a text that is too long is cut, and not refused.
    cuts: bool


class ReceivedCall(Struct):
    head: RequestHead
    body: bytes
    model: str = ""
    request_error: str | None = None
    cap: int | None = None
    size: int = 0
    subject: str = ""
    is_repair: bool = False
    items: list[PackItem] | None = None
    answers: AnswerGenerator = NO_SCHEMA
    messages: Sequence[Message] = ()
    attachments: Sequence[Attachment] = ()
    # The service tier and the speed that it asks for. Once it is billed, `tier` is the one that served it.
    tier: str | None = None
    speed: str | None = None
    limits_count_the_cap: bool = False
    needs_cache_markers: bool = False
    caches_all: bool = False  # As if its last block carried a cache marker.
    batch: str | None = None
    embedding: EmbeddingOrder | None = None
    reasons: bool | None = None  # None if neither the request nor the model's name decides.

    def read_messages(self, messages: Sequence[Message], schema: Raw | None, strictness: Strictness) -> None:
        """Reads the conversation. Raises ValueError for a schema that the provider would refuse."""
        self.messages = messages
        end = len(messages)
        while end > 2 and messages[end - 2].role == "assistant" and messages[end - 1].text().startswith(_REPAIR):
            end -= 2
            self.is_repair = True
        for position, message in enumerate(messages):
            text = message.text()
            self.size += len(text) if text.isascii() else len(text.encode())
            if position < end and message.role == "user":
                self.subject = text
        self.answers = _schema_from_prompt(messages) if schema is None else generator_for(bytes(schema), strictness)
        if self.answers.can_pack:
            with suppress(msgspec.DecodeError):
                self.items = _decode_pack(_last_line(self.subject)).items

    def fingerprint(self) -> int:
        """Hash the request, ignoring the JSON's spacing, cache markers and how a text is split into blocks."""
        text = "".join([message.text() for message in self.messages])
        return hash((text, len(self.subject), self.answers.fingerprint, self.cap, *self.attachments))

    def mentions(self, text: str) -> bool:
        return text in self.subject if self.items is None else any(text in item.request for item in self.items)

    def answer(self, scripted: Sequence[ScriptedAnswer]) -> bytes:
        if self.items is None:
            return self.answers.single(self.subject, scripted)
        return self.answers.pack(self.items, scripted)

    def muddled_answer(self, scripted: Sequence[ScriptedAnswer]) -> bytes:
        items = self.items or []
        muddled = [*reversed(items[1:]), *items[1:2], PackItem("invented", "Nobody asked this.")]
        return self.answers.pack(muddled, scripted)


def _schema_from_prompt(messages: Sequence[Message]) -> AnswerGenerator:
    """Find the schema in the system prompt, which is the only place where a request in JSON mode states it."""
    for message in messages:
        if message.role in ("system", "developer") and (line := _last_line(message.text())).startswith("{"):
            with suppress(ValueError):
                return generator_for(line.encode(), "lenient")
    return NO_SCHEMA


def _last_line(text: str) -> str:
    # splitlines() would also split at U+2028 and similar characters, which JSON leaves unescaped.
    return text.rstrip("\n").rpartition("\n")[2]
