"""Unpacks compressed files, and refuses those that expand far more than data does."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from registry.errors import RowmillError

# A file may always expand to this size. Beyond it, the file may expand by the ratio below.
FREE_BYTES = 100_000_000
MAX_RATIO = 200
DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)

_BLOCK_BYTES = 1 << 20
# Each format declares itself in its first bytes. A name does not: a web server may unpack data.csv.gz on the way.
_SIGNATURES: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}

# Called with a number of bytes that were unpacked. It may raise an error to stop the work.
OnUnpacked = Callable[[int], object]


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise RowmillError(
            f"it expands to more than {FREE_BYTES // 10**6} MB and more than {MAX_RATIO} times its size, which is the"
            " limit; if you trust it, unpack it or save it as CSV"
        )


def unpacked(path: Path, new_path: Callable[[], Path], on_unpacked: OnUnpacked) -> Path:
    """The path of the file's content, which is the file itself unless it is compressed."""
    with path.open("rb") as packed:
        start = packed.peek()
        opener = next((opener for signature, opener in _SIGNATURES.items() if re.match(signature, start)), None)
        if opener is None:
            return path
        with opener(packed) as content:
            return _store(content, new_path(), packed.tell, on_unpacked)


def only_member(path: Path, target: Path, on_unpacked: OnUnpacked) -> tuple[str, Path]:
    """Unpack the only file in a ZIP archive to `target`. Returns that file's name, and `target`."""
    with zipfile.ZipFile(path) as archive:
        # macOS adds a folder of attributes to the archives that it makes.
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX/")]
        if len(members) != 1:
            raise RowmillError(f"it holds {len(members):,} files; unpack it, and load one of them")
        (member,), size = members, path.stat().st_size
        check_expansion(size, member.file_size)
        check_members(archive)
        with archive.open(member) as content:
            return member.filename, _store(content, target, lambda: size, on_unpacked)


def check_members(archive: zipfile.ZipFile) -> None:
    """Refuse encryption, and the rare methods of compression, whose output zipfile does not limit."""
    usual = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if any(member.flag_bits & 1 or member.compress_type not in usual for member in archive.infolist()):
        raise RowmillError("it has a password, or is compressed by another method than Deflate; save it without")


def _store(content: IO[bytes], path: Path, packed_bytes: Callable[[], int], on_unpacked: OnUnpacked) -> Path:
    with path.open("wb") as file:
        while block := content.read(_BLOCK_BYTES):
            check_expansion(packed_bytes(), file.tell() + len(block))
            on_unpacked(len(block))
            file.write(block)
    return path
