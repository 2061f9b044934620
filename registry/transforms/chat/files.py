"""Making a request's images and documents ready to send: checking their size, and downloading what must be inline."""

import base64
import time

import msgspec

from registry.errors import RowmillError, Unreachable
from registry.providers import attachments
from registry.providers.dialect import Dialect
from registry.providers.faults import Fault, FaultKind
from registry.settings.model import Settings

_DOWNLOAD_SECONDS = 60


def ready_to_send(settings: Settings, dialect: Dialect, body: bytes) -> bytes | Fault:
    """Return the body with each document's content in place of its address, if the provider needs that. This blocks."""
    request, has_downloads = msgspec.json.decode(body), False
    for part in attachments.parts_of(request):
        kind, url = attachments.location_of(part) or ("document", None)
        if part.get("type") == "file" and url and attachments.is_web_address(url) and not dialect.takes_document_urls:
            try:
                content = base64.b64encode(_download(settings, url)).decode()
                url = part["file"]["file_data"] = attachments.checked_url(kind, attachments.UNTYPED_DATA + content)
            except (RowmillError, ValueError) as error:
                fault_kind: FaultKind = "transient" if isinstance(error, Unreachable) else "row"
                return Fault(fault_kind, "a document cannot be downloaded", str(error), sent=False)
            has_downloads = True
        file, limit = attachments.inline_file(url or ""), getattr(dialect.size_limits, kind)
        if file and file.size > limit:
            return Fault(
                "row", f"its {kind} has {file.size:,} bytes, and the provider's limit is {limit:,}", sent=False
            )
    return msgspec.json.encode(request) if has_downloads else body


def _download(settings: Settings, url: str) -> bytes:
    """A row chooses the address, so it is refused inside the operator's network, like that of a `fetch` step."""
    from registry.connectors import downloads

    content, deadline = bytearray(), time.monotonic() + _DOWNLOAD_SECONDS
    # Compressed content could expand far beyond the limit in a single step.
    with downloads.get(url, {"accept-encoding": "identity"}, settings.fetch_allow) as response:
        for piece in response.iter_raw():
            content += piece
            if len(content) > settings.max_row_bytes:
                raise RowmillError(f"it is larger than max_row_bytes, which is {settings.max_row_bytes:,}")
            if time.monotonic() > deadline:
                raise Unreachable(f"the download takes more than {_DOWNLOAD_SECONDS} s")
    if not content:
        raise RowmillError("it is empty")
    return bytes(content)
