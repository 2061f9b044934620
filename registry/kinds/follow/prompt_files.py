"""Reading a declaration's `prompt_file`. This happens where the declaration is written, and never on a server."""

from pathlib import Path
from typing import Any

from registry.errors import Invalid, Problem
from registry.languages.documents import MAX_FILE_BYTES


def inline(folder: Path, written: Any) -> Any:
    """Replace `prompt_file` with a `prompt` that holds the file's text. Raises Invalid."""
    transform = written.get("transform") if isinstance(written, dict) else None
    if not isinstance(transform, dict) or transform.get("prompt_file") is None:
        return written
    others = {name: value for name, value in transform.items() if name != "prompt_file"}
    try:
        for field in "prompt", "request_template":
            if others.get(field) is not None:
                raise ValueError(f"give {field} or prompt_file, not both")
        return written | {"transform": others | {"prompt": _read(folder, transform["prompt_file"])}}
    except ValueError as error:
        raise Invalid([Problem(("transform", "prompt_file"), str(error))]) from None


def _read(folder: Path, name: object) -> str:
    if not isinstance(name, str):
        raise ValueError("should be the path of one file")
    path = folder / name
    try:
        if not path.is_file():
            raise ValueError(f"there is no file {path}; the path starts from the declaration's folder")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes")
        # Every kind of line ending reads the same, so a checkout on another system makes no row stale.
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text")
    if not text.strip():
        raise ValueError(f"{path} is empty")
    return text
