"""Save rows as a file, inside the folder that the operator has set aside."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from registry.db.database import Transaction
from registry.errors import RowmillError
from registry.files import writing
from registry.files.formats import Format, format_of
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import RowsStep
from registry.settings.model import Settings


def _folder(settings: Settings) -> Path:
    if settings.export_folder is None:
        raise RowmillError("saving files needs the setting export_folder")
    return settings.export_folder.resolve()


class Save(RowsStep):
    path: Annotated[str, Field(min_length=1, max_length=1000)]
    format: Format | None = None
    overwrite: bool = False

    figures: ClassVar = ("path", "size")

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        self._resolve(settings, self.path)
        format_of(self.path, self.format)

    def _resolve(self, settings: Settings, name: str) -> Path:
        """The file's absolute path. Links are resolved before the check, so that no link leads out of the folder."""
        folder = _folder(settings)
        if folder not in (path := (folder / name).resolve()).parents:
            raise RowmillError(f"{name} is not inside export_folder")
        return path

    def run(self, context: StepContext) -> None:
        path = self._resolve(context.settings, context.fill(self.path))
        # If the folder cannot be created, opening the file reports the reason.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
        with writing.new_file(path, overwrite=self.overwrite) as file, context.working() as space:
            space.tx.allow_pauses()
            # A second attempt must give the same bytes, so the rows keep their order.
            space.tx.script("SET LOCAL synchronize_seqscans = off")
            staged = context.staged(space, self.input)
            rows = writing.write(space.tx, staged.table, staged.columns, format_of(path.name, self.format), file)
        context.done(rows_written=rows, path=str(path.relative_to(_folder(context.settings))), size=path.stat().st_size)
