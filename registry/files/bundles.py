"""Writing several files that belong together, as a folder or as a ZIP archive."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from filecmp import cmp
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from registry.errors import RowmillError
from registry.files.writing import new_file


class Bundle:
    """The files are written into `folder`. `size` is set once they are in place, from what the disk then reports."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.size = 0


@contextmanager
def new_bundle(path: Path, *, overwrite: bool) -> Iterator[Bundle]:
    """Collect files, and then put them at `path`: in an archive if its name ends in .zip, and otherwise in a folder.

    Other files in that folder stay. As for `new_file`, the same bytes are not a conflict.
    """
    try:
        with TemporaryDirectory(prefix="rowmill-") as name:
            yield (bundle := Bundle(Path(name)))
            files = sorted(bundle.folder.iterdir())
            place = _into_archive if path.suffix.lower() == ".zip" else _into_folder
            bundle.size = sum(written.stat().st_size for written in place(files, path, overwrite))
    except OSError as error:
        raise RowmillError(f"{error.filename or path}: {error.strerror}") from None


def _into_archive(files: Sequence[Path], path: Path, overwrite: bool) -> list[Path]:
    with new_file(path, overwrite=overwrite) as output, ZipFile(output, "w") as archive:
        for file in files:
            # The entry has a fixed time, so that a second attempt gives the same bytes.
            entry = ZipInfo(file.name)
            entry.compress_type, entry.external_attr, entry.file_size = ZIP_DEFLATED, 0o644 << 16, file.stat().st_size
            with file.open("rb") as source, archive.open(entry, "w") as copy:
                shutil.copyfileobj(source, copy)
    return [path]


def _into_folder(files: Sequence[Path], folder: Path, overwrite: bool) -> list[Path]:
    if folder.is_file():
        raise RowmillError(f"{folder} is a file; give the path of a folder, or one that ends in .zip")
    folder.mkdir(exist_ok=True)
    paths = {file: folder / file.name for file in files}
    # A conflict is found before any file is written, so that it leaves no mix of two bundles.
    for file, path in paths.items():
        if not overwrite and path.exists() and not cmp(file, path, shallow=False):
            raise RowmillError(f"{path} exists already; it is replaced only with overwrite")
    for file, path in paths.items():
        with file.open("rb") as source, new_file(path, overwrite=overwrite) as copy:
            shutil.copyfileobj(source, copy)
    return list(paths.values())
