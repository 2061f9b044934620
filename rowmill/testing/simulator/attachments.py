"""The images and documents in a received request."""

import binascii
import re
from typing import Literal, NamedTuple

from msgspec import Struct

_SIGNATURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "application/pdf": b"%PDF-",
}
_DATA_URL = re.compile(r"data:([\w/]+);base64,")


class ImageUrl(Struct):
    url: str


class File(Struct):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class Source(Struct):
    """Where Anthropic finds an image or a document."""

    type: str
    url: str = ""
    media_type: str = ""
    data: str = ""


class Attachment(NamedTuple):
    kind: Literal["image", "document"]
    # Its address or its Base64.
    content: str
    pages: int = 1


def from_url(kind: Literal["image", "document"], url: str) -> Attachment:
    """Read a URL or a data URL. Nothing is downloaded. Raises ValueError if a provider would refuse it."""
    if inline := _DATA_URL.match(url):
        return from_base64(kind, inline[1], url[inline.end() :])
    if not url.startswith(("http://", "https://")):
        raise ValueError(f"Invalid {kind} URL.")
    return Attachment(kind, url)


def from_base64(kind: Literal["image", "document"], media_type: str, data: str) -> Attachment:
    """Raises ValueError if the data is not of its stated type."""
    content = binascii.a2b_base64(data, strict_mode=True)
    is_of_kind = media_type in _SIGNATURES and media_type.startswith("image/") == (kind == "image")
    if not (is_of_kind and content.startswith(_SIGNATURES[media_type])):
        raise ValueError(f"The {kind} does not match its media type {media_type}.")
    return Attachment(kind, data, max(1, len(re.findall(rb"/Type\s*/Page\b", content))))
