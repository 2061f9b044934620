"""The interface to a service that publishes datasets in versions."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO, Literal

from msgspec import Struct

# Each is a module of this package, a type of step and a table of the settings.
HubName = Literal["kaggle", "huggingface"]

_BLOCK_BYTES = 1 << 20


class Login(Struct, frozen=True):
    """A hub's address and credentials. None is the client's own address, or no credential."""

    url: str | None
    token: str | None
    user: str | None = None
    key: str | None = None


class HubFile(Struct, frozen=True):
    name: str
    size: int
    # It changes whenever the content does. None if the hub gives no such value.
    digest: str | None = None


class TooLarge(Exception):
    """The files are larger than the run may read."""


class Hub(ABC):
    """One dataset of a hub. The methods raise the client's own errors."""

    def __init__(self, login: Login, dataset: str, home: Path) -> None:
        """`home` is an empty folder. The client gets it in place of the user's, where it would find other logins."""
        self.dataset, self.home = dataset, home
        self.connect(login)

    @abstractmethod
    def connect(self, login: Login) -> None: ...

    @abstractmethod
    def version(self, wanted: str | None) -> str:
        """The lasting name of the wanted version, or of the newest."""

    @abstractmethod
    def files(self, version: str) -> list[HubFile]: ...

    @abstractmethod
    def download(self, version: str, file: HubFile, path: Path, max_bytes: int) -> None:
        """Store the file at `path`. May raise TooLarge before the end."""


def copy(source: IO[bytes], path: Path, max_bytes: int) -> None:
    """Write a stream of unknown length to a file. Raises TooLarge."""
    with path.open("wb") as file:
        while block := source.read(_BLOCK_BYTES):
            if file.tell() + len(block) > max_bytes:
                raise TooLarge
            file.write(block)
