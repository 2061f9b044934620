"""Where steps may write files: inside the folder that the operator has set aside."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from registry.errors import RowmillError
from registry.kinds.job.context import StepContext
from registry.settings.model import Settings

ExportPath = Annotated[str, Field(min_length=1, max_length=1000)]


def _folder(settings: Settings) -> Path:
    if settings.export_folder is None:
        raise RowmillError("saving files needs the setting export_folder")
    return settings.export_folder.resolve()


def resolve(settings: Settings, name: str) -> Path:
    """The file's absolute path. Links are resolved before the check, so that no link leads out of the folder."""
    folder = _folder(settings)
    if folder not in (path := (folder / name).resolve()).parents:
        raise RowmillError(f"{name} is not inside export_folder")
    return path


def prepare(context: StepContext, name: str) -> Path:
    """Fill the placeholders of a step's path, and create the folders above it."""
    path = resolve(context.settings, context.fill(name))
    # If the folder cannot be created, opening the file reports the reason.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def shown(settings: Settings, path: Path) -> str:
    return str(path.relative_to(_folder(settings)))
