"""What a package's `manifest.json` holds. Users' programs read it, so a field is never renamed."""

from typing import Any

from msgspec import Struct

from registry.learning.specs import InputKind, Output

MANIFEST_FILE, DEMO_FILE = "manifest.json", "demo.html"


class FileHash(Struct, frozen=True):
    sha256: str
    size: int


class SmokeCheck(Struct, frozen=True):
    """A made-up row, and what both Rowmill and the package's own program predicted for it."""

    row: dict[str, Any]
    predictions: dict[str, Any]


class Manifest(Struct, frozen=True):
    """Also the record of a package. It holds no time, so that packaging a version again gives the same bytes."""

    # As `name@version`, and the digest of that version's files.
    model: str
    digest: str
    algorithm: str
    inputs: dict[str, InputKind]
    outputs: list[Output]
    metrics: dict[str, float]
    libraries: dict[str, str]
    holds_rows: bool
    example: SmokeCheck | None = None
    files: dict[str, FileHash] = {}
