"""Reading the .sql files that a SQL pipeline's declaration lists."""

from glob import glob
from pathlib import Path
from typing import Any

from registry.errors import Invalid, Problem
from registry.kinds.sql.fields import MAX_SQL_CHARACTERS


def inline(folder: Path, written: dict[str, Any]) -> dict[str, Any]:
    """Replace the patterns under `files` with the files' texts, so that the fleet needs no files. Raises Invalid."""
    patterns = written.get("files")
    if not isinstance(patterns, list | str):
        return written
    texts, problems = {}, []
    for pattern in map(str, [patterns] if isinstance(patterns, str) else patterns):
        expanded = f"{pattern}/**/*.[sS][qQ][lL]" if (folder / pattern).is_dir() else pattern
        names = sorted(glob(expanded, root_dir=folder, recursive=True))  # noqa: PTH207
        if not names:
            problems.append(Problem(("files",), f"no file matches {pattern}"))
        for name in names:
            try:
                with (folder / name).open(encoding="utf-8-sig") as file:
                    texts[name] = file.read(MAX_SQL_CHARACTERS + 1)
            except (OSError, UnicodeError) as error:
                problems.append(Problem(("files",), f"{name}: {getattr(error, 'strerror', 'is not UTF-8 text')}"))
    if problems:
        raise Invalid(problems)
    return written | {"files": texts}
