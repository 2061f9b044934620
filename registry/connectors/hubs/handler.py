"""The subprocess that finds a dataset's current version, and downloads its files if they may have changed."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import msgspec
from msgspec import Struct

from registry.connectors.downloads import TRANSIENT_STATUSES
from registry.connectors.hubs.hub import Hub, HubFile, HubName, Login, TooLarge
from registry.errors import RowmillError, Unreachable, suggest
from registry.files import compression
from registry.settings import network

MAX_MATCHES = 1000
_TITLES = {"kaggle": "Kaggle", "huggingface": "the Hugging Face hub"}
_NAMED_FILES = 10
_DESCRIPTIONS = (".json", ".xlsx", ".xlsm")


class Request(Struct, frozen=True):
    hub: HubName
    login: Login
    dataset: str
    # None is the newest version.
    version: str | None
    # A name or a pattern. None is the dataset's only file that has one of the `suffixes`.
    file: str | None
    suffixes: list[str]
    # What the last download gave. Nothing is downloaded if either is still the same.
    known_version: str | None
    known_digest: str | None
    folder: str
    max_bytes: int


class Found(Struct, frozen=True, tag=True):
    version: str
    digest: str | None
    # Maps the name of each file to the path of its content. It is empty if nothing had to be downloaded.
    paths: dict[str, str] = {}
    size: int = 0


class OverLimit(Struct, frozen=True, tag=True):
    """The files have more than `max_bytes`."""


class Failed(Struct, frozen=True, tag=True):
    message: str
    is_transient: bool


Reply = Found | OverLimit | Failed


def build(_options: bytes) -> Callable[[bytes], bytes]:
    return lambda body: msgspec.json.encode(_reply_to(msgspec.json.decode(body, type=Request)))


def _reply_to(request: Request) -> Reply:
    try:
        (home := Path(request.folder, "home")).mkdir()
        hub = import_module(f"{__package__}.{request.hub}").HUB(request.login, request.dataset, home)
        return _refresh(hub, request)
    except TooLarge:
        return OverLimit()
    except Exception as error:
        explained = error if isinstance(error, RowmillError) else _explained(request, error)
        return Failed(str(explained), isinstance(explained, Unreachable))


def _refresh(hub: Hub, request: Request) -> Found:
    version = hub.version(request.version)
    if version == request.known_version:
        return Found(version, request.known_digest)
    files = chosen_files(hub.files(version), request.file, request.suffixes)
    listed_digest = _joined([file.digest or "" for file in files]) if all(file.digest for file in files) else None
    if listed_digest and listed_digest == request.known_digest:
        return Found(version, listed_digest)
    if sum(file.size for file in files) > request.max_bytes:
        raise TooLarge
    paths, size = {}, 0
    for position, file in enumerate(files):
        # The hub's names never become paths here, so none can lead out of the folder.
        path = paths[file.name] = Path(request.folder, str(position))
        hub.download(version, file, path, request.max_bytes - size)
        if file.name.endswith(".gz"):
            _decompress(file.name, path, request.max_bytes - size)
        if (size := size + path.stat().st_size) > request.max_bytes:
            raise TooLarge
    digest = listed_digest or _joined([_digest_of(path) for path in paths.values()])
    return Found(version, digest, {name.removesuffix(".gz"): str(path) for name, path in paths.items()}, size)


def chosen_files(files: Sequence[HubFile], pattern: str | None, suffixes: Sequence[str]) -> list[HubFile]:
    """The files that a step's field `file` selects, in the order of their names. Raises RowmillError."""
    by_name = {file.name: file for file in sorted(files, key=lambda file: file.name)}
    tables = [name for name in by_name if name.removesuffix(".gz").lower().endswith(tuple(suffixes))]
    if pattern is None:
        # Beside another table, JSON and workbooks usually describe the dataset.
        likely = [name for name in tables if not name.removesuffix(".gz").lower().endswith(_DESCRIPTIONS)] or tables
        if len(likely) == 1:
            return [by_name[likely[0]]]
        raise RowmillError(f"set file to a name or a pattern; the dataset has {_listed(tables or list(by_name))}")
    names = [pattern] if pattern in by_name else [name for name in by_name if fnmatchcase(name, pattern)]
    if not names:
        hint = suggest(pattern, tables) or f"; it has {_listed(tables or list(by_name))}"
        raise RowmillError(f"the dataset has no file {pattern!r}{hint}")
    if len(names) > MAX_MATCHES:
        raise RowmillError(f"{pattern} matches {len(names):,} files, and the most is {MAX_MATCHES:,}")
    return [by_name[name] for name in names]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED_FILES:,} more" if len(names) > _NAMED_FILES else ""
    return ", ".join(names[:_NAMED_FILES]) + more or "no files"


def _decompress(name: str, path: Path, max_bytes: int) -> None:
    """Replace a file by its content. A digest of gzip's own bytes would change with the time of the compression."""
    size = 0

    def on_unpacked(more: int) -> None:
        nonlocal size
        if (size := size + more) > max_bytes:
            raise TooLarge

    try:
        compression.unpacked(path, lambda: path.with_suffix(".content"), on_unpacked).replace(path)
    except RowmillError as error:
        raise RowmillError(f"{name}: {error}") from None


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _joined(digests: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def _explained(request: Request, error: Exception) -> RowmillError:
    """Explain a client's error without its own words, which may quote a signed address."""
    title, cause = _TITLES[request.hub], error.__cause__ or error
    if isinstance(error, compression.DAMAGE):
        return RowmillError(f"a compressed file of {request.dataset} is damaged")
    status = _status_of(error) or _status_of(cause)
    if status in (401, 403, 404):
        login = request.login
        advice = "the credentials" if login.token or login.key else "for a private dataset, set token_env"
        name = f"{request.dataset} at version {request.version}" if request.version else request.dataset
        return RowmillError(
            f"{title} has no dataset {name} that may be downloaded here (HTTP {status});"
            f" check the name, and {advice} under [{request.hub}] in the settings"
        )
    if status:
        return (Unreachable if status in TRANSIENT_STATUSES else RowmillError)(f"{title} answers HTTP {status}")
    if problem := network.setup_problem(str(cause)):
        return RowmillError(f"{title} cannot be reached: {problem}")
    if isinstance(error, OSError) and error.strerror:
        return RowmillError(f"the download cannot be stored: {error.strerror}")
    return Unreachable(f"the download from {title} failed ({type(cause).__name__})")


def _status_of(error: BaseException) -> int | None:
    if (response := getattr(error, "response", None)) is None:
        return None
    status: int = response.status_code
    if status == 200:
        # Kaggle may report an error in the body of a successful reply.
        with suppress(ValueError, KeyError, TypeError):
            return int(response.json()["code"])
    return status
