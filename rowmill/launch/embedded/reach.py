"""Letting PostgreSQL's account reach its data and programs without opening any folder above them."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from registry.errors import RowmillError
from rowmill.launch.embedded.accounts import Account
from rowmill.launch.embedded.binaries import Installation, version

PUBLIC_FOLDERS = (Path("/tmp"), Path("/var/tmp"))
# PostgreSQL cuts paths at 1,024 bytes, including what it appends.
_LONGEST_PATH = 800
_DESCRIPTORS = Path("/proc/self/fd")


@contextmanager
def reachable_data(folder: Path, account: Account | None) -> Iterator[tuple[Path, int]]:
    """Yield a path to the folder, and a descriptor that the child must inherit.

    A path through /proc needs no access to the folder's parents.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        indirect = (account or len(bytes(folder)) > _LONGEST_PATH) and _DESCRIPTORS.exists()
        yield _DESCRIPTORS / str(descriptor) if indirect else folder, descriptor
    finally:
        os.close(descriptor)


@contextmanager
def reachable_programs(installation: Installation, account: Account | None, server_folder: Path) -> Iterator[Path]:
    """The folder to run from: a temporary copy if a wheel lies where the account cannot read, as under /root.

    /proc is no help here, because PostgreSQL and the loader both resolve a program's real path.
    """
    if account is None or not installation.from_wheel or version(installation.bin / "postgres", account)[0]:
        yield installation.bin
        return
    # Named after the server's folder, so that its next start removes a copy that kill -9 left behind.
    name = f"rowmill-postgres-{hashlib.sha256(bytes(server_folder.resolve())).hexdigest()[:16]}"
    for copy in (public / name for public in PUBLIC_FOLDERS if os.access(public, os.W_OK)):
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir(mode=0o700)
        try:
            programs = _copy_from_wheel(installation.bin, copy)
            if version(programs / "postgres", account)[0]:
                yield programs
                return
        finally:
            shutil.rmtree(copy, ignore_errors=True)
    raise RowmillError(
        f"PostgreSQL cannot run as root, and user {account.uid} can run neither {installation.bin} nor a copy in "
        f"{' or '.join(map(str, PUBLIC_FOLDERS))}; run Rowmill as an ordinary user, or install PostgreSQL"
    )


def _copy_from_wheel(programs: Path, copy: Path) -> Path:
    """Copy the programs in the layout of site-packages, because they find their libraries by relative paths."""
    prefix, package, site = programs.parents[:3]
    trees = [prefix / "lib", prefix / "share", package / ".dylibs", site / f"{package.name}.libs"]
    files = [path for tree in trees for path in tree.rglob("*") if path.is_file() and path.suffix != ".a"]
    for source in [programs / "postgres", programs / "initdb", *files]:
        target = copy / source.relative_to(site)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    for path in [*copy.rglob("*"), copy]:
        path.chmod(0o755)
    return copy / programs.relative_to(site)
