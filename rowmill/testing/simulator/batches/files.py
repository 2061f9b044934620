"""OpenAI's files, which carry a batch's requests in and its results out."""

import re
import time
from typing import Any
from uuid import uuid4

import msgspec

from rowmill.testing.simulator.dialects import SimulatedOpenAI
from rowmill.testing.simulator.models import Model
from rowmill.testing.simulator.wire import HttpReply, RequestHead

_LIFE_SECONDS = 30 * 86_400
_BOUNDARY = re.compile(r'multipart/form-data;.*\bboundary="?([^";]+)', re.IGNORECASE)
_PARAMETER = re.compile(r'; *(name|filename)="?([^";\r]*)')
_OPENAI = SimulatedOpenAI()


class File(msgspec.Struct):
    id: str
    name: str
    purpose: str
    content: bytes
    created_at: int
    owner: Model | None

    def describe(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "object": "file",
            "bytes": len(self.content),
            "created_at": self.created_at,
            "expires_at": self.created_at + _LIFE_SECONDS,
            "filename": self.name,
            "purpose": self.purpose,
            "status": "processed",
        }


class Files:
    def __init__(self) -> None:
        self._files: dict[str, File] = {}

    def get(self, id: str) -> File | None:
        return self._files.get(id)

    def stored(self, text: bytes) -> list[str]:
        """Return the ids of the files that hold this text."""
        return [file.id for file in self._files.values() if text in file.content]

    def add(self, name: str, purpose: str, content: bytes, owner: Model | None = None) -> File:
        file = File(f"file-{uuid4().hex}", name, purpose, content, int(time.time()), owner)
        self._files[file.id] = file
        return file

    def serve(self, head: RequestHead, path: list[str], body: bytes) -> HttpReply:
        file = self.get(path[0]) if path else None
        if path and file is None:
            return _OPENAI.error(404, f"No such File object: {path[0]}")
        if file and file.owner and not file.owner.accepts(_OPENAI.key(head)):
            return _OPENAI.wrong_key(head)
        match head.method, file, path[1:]:
            case "POST", None, []:
                return self._upload(head, body)
            case "GET", File() as found, []:
                return HttpReply(200, msgspec.json.encode(found.describe()))
            case "GET", File(content=content), ["content"]:
                return HttpReply(200, content, content_type="application/octet-stream")
            case "DELETE", File(id=id), []:
                del self._files[id]
                return HttpReply(200, msgspec.json.encode({"id": id, "object": "file", "deleted": True}))
        return _OPENAI.error(404, f"Unknown request URL: {head.method} {head.target}")

    def _upload(self, head: RequestHead, body: bytes) -> HttpReply:
        try:
            form = _form(head, body)
        except ValueError as error:
            return _OPENAI.error(400, str(error))
        if "file" not in form or "purpose" not in form:
            return _OPENAI.error(400, "'file' and 'purpose' are required properties.")
        if form["purpose"][1] != b"batch":
            return _OPENAI.error(400, "The simulator takes files only for the purpose 'batch'.")
        name, content = form["file"]
        if not name.endswith(".jsonl"):
            return _OPENAI.error(400, "Invalid file format for Batch API. Must be .jsonl")
        return HttpReply(200, msgspec.json.encode(self.add(name, "batch", content).describe()))


def _form(head: RequestHead, body: bytes) -> dict[str, tuple[str, bytes]]:
    """Each field's file name and content. The `email` package is too slow for files of this size."""
    if not (boundary := _BOUNDARY.match(head.headers.get("content-type", ""))):
        raise ValueError("The request must be multipart/form-data.")
    *parts, ending = (b"\r\n" + body).split(b"\r\n--" + boundary[1].encode("latin-1"))
    if not ending.startswith(b"--"):
        raise ValueError("The form lacks its closing boundary.")
    fields = {}
    for part in parts[1:]:
        headers, _, content = part.partition(b"\r\n\r\n")
        parameters = dict(_PARAMETER.findall(headers.decode(errors="replace")))
        fields[parameters.get("name", "")] = parameters.get("filename", ""), content
    return fields
