"""Running a Python file that a user names, to collect the typed declarations that it makes."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from registry.errors import RowmillError
from registry.kinds.typed import Typed


def read_declarations(path: Path) -> list[Typed]:
    """Return the declarations that the file's global names hold, alone or in a list, tuple or dict.

    Raises RowmillError, with the line at which the file failed.
    """
    if not path.is_file():
        raise RowmillError(f"{path}: there is no such file")
    try:
        # What the file prints must not mix with a command's JSON.
        with _importing_from(path.parent), redirect_stdout(sys.stderr):
            names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise RowmillError(_located(path, error)) from None
    values = (value for name, held in names.items() if not name.startswith("_") for value in _values_in(held))
    found = {id(value): value for value in values if isinstance(value, Typed) and "kind" in value.implied}
    if not found:
        raise RowmillError(
            f"{path}: holds no declaration; assign one from rowmill.declarations to a global name, as in"
            " labels = Enrichment(…)"
        )
    return list(found.values())


def _values_in(held: Any) -> list[Any]:
    if isinstance(held, Mapping):
        return list(held.values())
    return list(held) if isinstance(held, list | tuple) else [held]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let the file import the modules beside it, as it can when Python runs it."""
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


def _located(path: Path, error: BaseException) -> str:
    """Describe an error, at the last line that was run in the file or in a module beside it."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).resolve().parent == path.resolve().parent]
    lines = [f"{frame.filename}:{frame.lineno}" for frame in own if not frame.filename.startswith("<")]
    message = str(error) if isinstance(error, RowmillError) else f"{type(error).__name__}: {error}"
    return "\n".join(f"{lines[-1] if lines else path}: {line}" for line in message.splitlines())
