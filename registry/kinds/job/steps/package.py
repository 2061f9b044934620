"""Package an approved model, so that it runs outside Rowmill."""

from typing import Annotated, ClassVar, Literal

import msgspec
from pydantic import Field

from registry.db.database import Transaction
from registry.declarations.artifacts import ArtifactName
from registry.declarations.workflows import Word
from registry.errors import Location, RowmillError
from registry.kinds.job.context import StepContext
from registry.kinds.job.learning import task_runner
from registry.kinds.job.ports import Wire
from registry.kinds.job.step import Step
from registry.learning import artifacts, tasks
from registry.learning.artifacts import Artifact
from registry.learning.packaging.manifest import MANIFEST_FILE, Manifest
from registry.learning.records import ModelRecord
from registry.settings.model import Settings
from registry.values import Listed


class Package(Step):
    model: Word
    # Without a gate, the model must have been approved before.
    approved_by: Word | None = None
    include: Annotated[list[Literal["model", "demo"]], Listed] = Field(default=["model", "demo"], min_length=1)
    save_as: ArtifactName | None = None

    queue: ClassVar = "training"
    gives: ClassVar = "package"
    figures: ClassVar = ("size",)

    def wires(self) -> dict[Location, Wire]:
        wires: dict[Location, Wire] = {("model",): Wire(self.model, ("model",))}
        if self.approved_by:
            wires["approved_by",] = Wire(self.approved_by, ("approval",))
        return wires

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        artifacts.require_name_fits(tx, self.save_as or f"{job}.{self.name}", "package")

    def run(self, context: StepContext) -> None:
        model = self._approved_model(context)
        record = model.record_as(ModelRecord)
        manifest = Manifest(
            model=model.reference,
            digest=model.digest,
            algorithm=record.algorithm,
            inputs=record.inputs,
            outputs=record.outputs,
            metrics=record.metrics,
            libraries=record.libraries,
            holds_rows=record.holds_rows,
        )
        with task_runner.opened(context) as runner:
            runner.run(tasks.BuildPackage(manifest, list(self.include)), context.files(model))
            files = runner.made()
        context.log("the smoke check passed")
        if record.holds_rows:
            context.log(f"a model of {record.algorithm} holds the features of training rows, so the package does too")
        with context.leased_run.transaction() as tx:
            stored = msgspec.json.decode(files[MANIFEST_FILE])
            package = context.add_artifact(tx, "package", files, stored, name=self.save_as, model=model)
            context.done(
                tx, message=f"{package.reference} holds {model.reference}", artifact=package, size=package.size
            )

    def _approved_model(self, context: StepContext) -> Artifact:
        model = context.artifact(self.model)
        if self.approved_by and (judged := context.artifact(self.approved_by)).id != model.id:
            raise RowmillError(f"{self.approved_by} has judged {judged.reference}, and not {model.reference}")
        if not model.approved_at:
            raise RowmillError(
                f"{model.reference} is not approved; name its last quality gate in approved_by,"
                f" or run `rowmill models approve {model.reference}` and take it with use_model"
            )
        return model
