"""Images and PDFs as parts of a message, in the chat-completions form in which all requests are built."""

import binascii
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

AttachmentKind = Literal["image", "document"]

PDF = "application/pdf"
# The start of a data URL whose media type is to be read from its bytes.
UNTYPED_DATA = "data:;base64,"

_DATA_URL = re.compile(r"data:([^;,]{0,100})(?:;[^;,]{1,100}){0,4};base64,", re.IGNORECASE)
_WEB_ADDRESS = re.compile(r"https?://\S", re.IGNORECASE)
_SIGNATURES: dict[AttachmentKind, dict[str, re.Pattern[bytes]]] = {
    "image": {
        "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
        "image/jpeg": re.compile(rb"\xff\xd8\xff"),
        "image/gif": re.compile(rb"GIF8[79]a"),
        "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    },
    # Readers accept a PDF's header anywhere in its first kilobyte.
    "document": {PDF: re.compile(rb".{0,1024}?%PDF-", re.DOTALL)},
}
_FORMATS = {"image": "a PNG, JPEG, GIF or WebP image", "document": "a PDF"}
_HEAD_CHARACTERS = 1400


class SizeLimits(NamedTuple):
    """The most bytes that a provider takes of one file, before it is encoded in Base64."""

    image: int
    document: int


class InlineFile(NamedTuple):
    media_type: str
    base64: str

    @property
    def size(self) -> int:
        return len(self.base64) * 3 // 4 - self.base64[-2:].count("=")

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


def inline_file(url: str) -> InlineFile | None:
    """Return the file that a data URL holds, or None for any other text."""
    match = _DATA_URL.match(url)
    return InlineFile(match[1], url[match.end() :]) if match else None


def is_web_address(text: str) -> bool:
    return _WEB_ADDRESS.match(text) is not None


def part_at(kind: AttachmentKind, url: str) -> dict[str, Any]:
    """Return the message part for a file at a URL or in a data URL."""
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}


def checked_url(kind: AttachmentKind, value: str) -> str:
    """Return an input's value as a URL, as a data URL with its true media type, or as "" if there is no file.

    Raises ValueError, whose message holds nothing of the value, if no provider would take the file.
    """
    url = value.strip()
    if not (file := inline_file(url)):
        if url and not is_web_address(url):
            raise ValueError("it is no address that starts with http://, https:// or data:")
        return url
    return InlineFile(_media_type(kind, file.base64), file.base64).url if file.base64 else ""


def _media_type(kind: AttachmentKind, base64: str) -> str:
    """Read the type from the first bytes. Providers refuse a file whose stated type is not its real one."""
    try:
        head = binascii.a2b_base64(base64[:_HEAD_CHARACTERS])
    except ValueError:
        raise ValueError("its data is not valid Base64") from None
    for media_type, signature in _SIGNATURES[kind].items():
        if signature.match(head):
            return media_type
    raise ValueError(f"it is not {_FORMATS[kind]}")


def parts_of(request: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield every part of a request's messages, in any dialect, including the parts that other parts hold."""

    def within(content: Any) -> Iterator[dict[str, Any]]:
        for part in content if isinstance(content, list) else ():
            if isinstance(part, dict):
                yield part
                yield from within(part.get("content"))

    yield from within(request.get("system"))
    for message in request.get("messages", ()):
        yield from within(message.get("content"))


def has_attachments(request: Mapping[str, Any]) -> bool:
    return any(part.get("type") != "text" for part in parts_of(request))


def location_of(part: Mapping[str, Any]) -> tuple[AttachmentKind, str | None] | None:
    """Return a part's kind and its URL or data URL, or None if the part is neither an image nor a document.

    The URL is None for a file that was uploaded to the provider. Anthropic's own form of a part is understood too.
    """
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return "image", url
        case {"type": "file", "file": {"file_data": str(url)}}:
            return "document", url
        case {"type": "image" | "document" as kind, "source": {"type": "url", "url": str(url)}}:
            return kind, url
        case {"type": "image" | "document" as kind, "source": {"type": "base64", "data": str(data)} as source}:
            return kind, InlineFile(str(source.get("media_type", "")), data).url
        case {"type": "image" | "image_url"}:
            return "image", None
        case {"type": "file" | "document"}:
            return "document", None
    return None


def is_empty(part: Mapping[str, Any]) -> bool:
    """Whether a part holds no text and no file, as when its input is NULL."""
    if part.get("type") == "text":
        return not str(part.get("text", "")).strip()
    _, url = location_of(part) or (None, None)
    return url is not None and (not url or url.endswith(";base64,"))


def remove_parts(request: dict[str, Any], is_unwanted: Callable[[dict[str, Any]], bool]) -> None:
    """Remove parts from a request's messages, in place. Providers refuse a message that is left without any."""
    for message in request["messages"]:
        if isinstance(parts := message["content"], list):
            kept = [part for part in parts if not (isinstance(part, dict) and is_unwanted(part))]
            message["content"] = kept or [{"type": "text", "text": "(nothing)"}]


def abbreviated(node: Any) -> Any:
    """Return a JSON value with the Base64 of each file replaced by its size, for showing to a person."""
    if isinstance(node, str) and (file := inline_file(node)) and len(file.base64) > _HEAD_CHARACTERS:
        return InlineFile(file.media_type, f"… ({file.size:,} bytes)").url
    if isinstance(node, list):
        return [abbreviated(item) for item in node]
    if isinstance(node, dict):
        if node.get("type") == "base64" and len(data := str(node.get("data", ""))) > _HEAD_CHARACTERS:
            return node | {"data": f"… ({InlineFile('', data).size:,} bytes)"}
        return {key: abbreviated(value) for key, value in node.items()}
    return node
