"""Save rows as a file, inside the folder that the operator has set aside."""

from typing import ClassVar

from registry.db.database import Transaction
from registry.files import writing
from registry.files.formats import Format, format_of
from registry.kinds.job import exports
from registry.kinds.job.context import StepContext
from registry.kinds.job.exports import ExportPath
from registry.kinds.job.step import RowsStep
from registry.settings.model import Settings


class Save(RowsStep):
    path: ExportPath
    format: Format | None = None
    overwrite: bool = False

    figures: ClassVar = ("path", "size")

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        exports.resolve(settings, self.path)
        format_of(self.path, self.format)

    def run(self, context: StepContext) -> None:
        path = exports.prepare(context, self.path)
        with writing.new_file(path, overwrite=self.overwrite) as file, context.working() as space:
            space.tx.allow_pauses()
            # A second attempt must give the same bytes, so the rows keep their order.
            space.tx.script("SET LOCAL synchronize_seqscans = off")
            staged = context.staged(space, self.input)
            rows = writing.write(space.tx, staged.table, staged.columns, format_of(path.name, self.format), file)
        context.done(rows_written=rows, path=exports.shown(context.settings, path), size=path.stat().st_size)
