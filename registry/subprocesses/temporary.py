"""Temporary folders that are deleted even if their process is killed, since they may hold rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import mkdtemp

# It waits until the other end of its input closes, which happens however the process ends.
_CLEANER = ["/bin/sh", "-c", 'read line; rm -rf -- "$0"']


@contextmanager
def temporary_folder() -> Iterator[Path]:
    folder = mkdtemp(prefix="rowmill-")
    with Popen([*_CLEANER, folder], stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True):
        yield Path(folder)
