"""Importing a function from the packages that the operator lists. Only subprocesses call `load`."""

import inspect
import pkgutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from registry.subprocesses.host import Refusal

_CHECK_SECONDS = 0.2


def is_listed(module: str, packages: Sequence[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def search_path() -> list[str]:
    """Return where a function's package is looked for: among the installed packages, and then in the current folder."""
    return [*sys.path, str(Path.cwd())]


def load(reference: str, packages: Sequence[str]) -> Callable[..., Any]:
    """Import `module:name`. Raises Refusal, or whatever importing the module raises."""
    sys.path[:] = search_path()
    module, _, name = reference.partition(":")
    function: Callable[..., Any] | None = getattr(pkgutil.resolve_name(f"{module}:"), name, None)
    if not callable(function):
        raise Refusal(f"{module} has no function {name} on this worker")
    # A listed module may have imported os.system, which a declaration could otherwise name.
    if not is_listed(origin := str(getattr(function, "__module__", None)), packages):
        raise Refusal(foreign_function(name, origin))
    return function


def foreign_function(name: str, origin: str) -> str:
    return f"{name} comes from {origin}, which python_packages does not list; define a function that calls it"


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, [function, inspect.unwrap(function), type(function).__call__]))


class SourceWatcher:
    """Notices when a file of the listed packages changes after it was imported."""

    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages
        self._modified: dict[str, int | None] = {}
        self._modules = 0
        self._checked_at = time.monotonic()
        self._has_changed = False
        self._note_imports()

    def has_changed(self) -> bool:
        if not self._has_changed and time.monotonic() - self._checked_at > _CHECK_SECONDS:
            self._has_changed = any(_modified(path) != moment for path, moment in self._modified.items())
            self._note_imports()
            self._checked_at = time.monotonic()
        return self._has_changed

    def _note_imports(self) -> None:
        if len(sys.modules) == self._modules:
            return
        self._modules = len(sys.modules)
        for name, module in list(sys.modules.items()):
            if is_listed(name, self._packages) and (path := getattr(module, "__file__", None)):
                self._modified.setdefault(path, _modified(path))


def _modified(path: str) -> int | None:
    try:
        return Path(path).stat().st_mtime_ns
    except OSError:
        return None
