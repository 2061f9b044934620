"""Downloading the files of a model's version, or of another artifact."""

from base64 import b64decode
from pathlib import Path
from typing import NamedTuple

from registry.errors import RowmillError
from registry.learning.artifacts import digest_of
from registry.operations import models
from rowmill.gateway.gateway import Gateway


class Download(NamedTuple):
    # As `name@version`.
    version: str
    # The default name of a folder or an archive for the files.
    folder: str
    files: dict[str, bytes]


def download(gateway: Gateway, reference: str) -> Download:
    """Fetch all files, and check them against the version's digest. Raises RowmillError."""
    artifact = gateway.query(models.show, reference)
    version = f"{artifact.name}@{artifact.version}"
    files = {
        file.path: b"".join(
            b64decode(gateway.query(models.file_part, version, file.path, part).base64) for part in range(file.parts)
        )
        for file in artifact.files
    }
    if digest_of(files) != artifact.digest:
        raise RowmillError(f"the files of {version} do not match its digest")
    if any(Path(path).is_absolute() or ".." in Path(path).parts for path in files):
        raise RowmillError(f"{version} has a file outside its own folder")
    return Download(version, f"{artifact.name}-{artifact.version}", files)
