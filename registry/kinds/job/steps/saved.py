"""Bring a saved model or saved preprocessing into a job."""

from typing import ClassVar

from registry.declarations.artifacts import ArtifactReference
from registry.kinds.job.context import StepContext
from registry.kinds.job.step import Step
from registry.learning import artifacts


class UseModel(Step):
    # `churn` is its newest approved version.
    model: ArtifactReference
    # Whether the step gives nothing, instead of failing, while there is no such version.
    optional: bool = False

    gives: ClassVar = "model"

    def run(self, context: StepContext) -> None:
        with context.db.transaction() as tx:
            if self.optional and not artifacts.find(tx, self.model, approved=True):
                return context.done(tx, message=f"there is no approved version of {self.model} yet")
            model = artifacts.named(tx, self.model, "model", approved=True, keep=True)
            return context.done(tx, message=model.reference, artifact=model)


class UsePreprocessing(Step):
    # A name without a version is its newest version.
    preprocessing: ArtifactReference

    gives: ClassVar = "preprocessing"

    def run(self, context: StepContext) -> None:
        with context.db.transaction() as tx:
            fitted = artifacts.named(tx, self.preprocessing, "preprocessing", keep=True)
            context.done(tx, message=fitted.reference, artifact=fitted)
