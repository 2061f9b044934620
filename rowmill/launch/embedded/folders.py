"""A server's folder: its private files and its locks."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from registry.db.retries import retry
from registry.errors import RowmillError


@contextmanager
def reporting_os_errors(folder: Path) -> Iterator[None]:
    """Report a full disk or another user's folder as an expected failure."""
    try:
        yield
    except OSError as error:
        raise RowmillError(
            f"cannot use {error.filename or folder}: {error.strerror}; fix that, or choose another folder"
        ) from None


def write_private(path: Path, text: str) -> None:
    """Write a file atomically with mode 0600, so that neither a reader nor a crash sees half of it."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}-")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(descriptor)
    Path(draft).replace(path)


@contextmanager
def locked(path: Path, refusal: str, wait_seconds: float = 0) -> Iterator[int]:
    """Hold an flock on a file or a folder, or raise `refusal`.

    The lock lasts until every process that inherited the descriptor has closed it.
    """
    with reporting_os_errors(path):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        take_lock = partial(fcntl.flock, descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            retry(take_lock, on=BlockingIOError, pause=0.02, seconds=wait_seconds)
        except BlockingIOError:
            raise RowmillError(refusal) from None
        yield descriptor
    finally:
        os.close(descriptor)
