"""The base of the transforms that pass each row's inputs, as JSON, to code on the workers."""

from abc import abstractmethod

from registry.db.database import Transaction
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.per_row import preview
from registry.transforms.per_row.estimator import LocalEstimator
from registry.transforms.per_row.transform import PerRowTransform
from registry.transforms.previews import Note, TransformPreview


class LocalTransform(PerRowTransform):
    """Its preview shows the inputs and runs nothing, and its estimate has no price."""

    @abstractmethod
    def preview_note(self) -> Note:
        """Return the note that says what a preview has not run."""

    def preview(self, tx: Transaction, settings: Settings) -> TransformPreview:
        result = preview.of_json_inputs(tx, self.plan)
        result.notes.append(self.preview_note())
        return result

    def estimator(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, has_target: bool) -> LocalEstimator:
        triage = self.triage(settings, pipeline, self.request_builder(settings), has_target=has_target)
        return LocalEstimator(tx, settings, pipeline, triage)
