"""Save rows, a model, metrics or a package, inside the folder that the operator has set aside."""

from pathlib import Path, PurePath
from typing import ClassVar, Self

from pydantic import model_validator

from registry.db.database import Transaction
from registry.db.statements import as_json, literal
from registry.declarations.artifacts import ArtifactKind
from registry.declarations.workflows import Word
from registry.errors import Location, RowmillError
from registry.files import writing
from registry.files.formats import Format, format_of
from registry.kinds.job import exports
from registry.kinds.job.context import StepContext
from registry.kinds.job.exports import ExportPath
from registry.kinds.job.ports import Wire
from registry.kinds.job.step import InputStep
from registry.learning import specs
from registry.learning.packaging.manifest import DEMO_FILE
from registry.learning.records import EVALUATION_FILE, EvaluationRecord
from registry.settings.model import Settings

# For each kind of artifact, the file that is saved by itself if the path has that file's suffix.
_SINGLE_FILES: dict[ArtifactKind, dict[str, str]] = {
    "model": {".onnx": specs.ONNX_FILE},
    "preprocessing": {".json": specs.PREPROCESSING_FILE},
    "evaluation": {".json": EVALUATION_FILE},
    "package": {".onnx": specs.ONNX_FILE, ".html": DEMO_FILE},
}


class Save(InputStep):
    # In place of `input`: the step that gives an artifact of this kind.
    model: Word | None = None
    preprocessing: Word | None = None
    evaluation: Word | None = None
    package: Word | None = None
    path: ExportPath
    format: Format | None = None
    overwrite: bool = False

    figures: ClassVar = ("path", "size")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.wires()) + len(self.input_references()) != 1:
            raise ValueError("needs exactly one of input, model, preprocessing, evaluation and package")
        if self.format and not (self.input or self.evaluation):
            raise ValueError("takes a format only for rows or an evaluation")
        return self

    def wires(self) -> dict[Location, Wire]:
        return {(kind,): Wire(step, (kind,)) for kind in _SINGLE_FILES if (step := getattr(self, kind))}

    def _is_a_table(self, name: str) -> bool:
        """Whether the step writes rows. An evaluation's rows are its metrics."""
        return bool(self.input or self.format or (self.evaluation and PurePath(name).suffix.lower() != ".json"))

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        exports.resolve(settings, self.path)
        if self._is_a_table(self.path):
            format_of(self.path, self.format)

    def run(self, context: StepContext) -> None:
        path = exports.prepare(context, self.path)
        shown = exports.shown(context.settings, path)
        if self._is_a_table(path.name):
            context.done(rows_written=self._write_rows(context, path), path=shown, size=path.stat().st_size)
        else:
            context.done(path=shown, size=self._write_files(context, path))

    def _write_rows(self, context: StepContext, path: Path) -> int:
        metrics = context.artifact(self.evaluation).record_as(EvaluationRecord).metrics if self.evaluation else {}
        with writing.new_table_file(path, overwrite=self.overwrite) as file, context.working() as space:
            space.tx.allow_pauses()
            space.read_in_stored_order()
            if self.input:
                staged = context.staged(space, self.input)
                table, columns = staged.table, staged.columns
            else:
                table = (
                    f"(SELECT key AS metric, value::float8 FROM json_each_text({literal(as_json(metrics))})) metrics"
                )
                columns = {"metric": "text", "value": "double precision"}
            return writing.write(space.tx, table, columns, format_of(path.name, self.format), file)

    def _write_files(self, context: StepContext, path: Path) -> int:
        """Write an artifact's files, and return the size that the disk reports for them."""
        from registry.files.bundles import new_bundle

        (wire,) = self.wires().values()
        artifact = context.artifact(wire.step)
        files = context.files(artifact)
        if single := _SINGLE_FILES[artifact.kind].get(path.suffix.lower()):
            if single not in files:
                raise RowmillError(f"{artifact.reference} has no {single}; see the field include of {wire.step}")
            with writing.new_file(path, overwrite=self.overwrite) as file:
                file.write(files[single])
            return path.stat().st_size
        with new_bundle(path, overwrite=self.overwrite) as bundle:
            for name, data in files.items():
                (bundle.folder / name).write_bytes(data)
        return bundle.size
