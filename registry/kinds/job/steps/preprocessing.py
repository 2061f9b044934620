"""Fit preprocessing on the training rows, and apply fitted preprocessing to rows.

Both steps give the preprocessing, and their input's rows with a column `encoded_NAME` added for each feature.
"""

from typing import Annotated, ClassVar

import msgspec
from pydantic import Field

from registry.declarations.workflows import Word
from registry.errors import Location
from registry.kinds.job.context import StepContext
from registry.kinds.job.learning import task_runner
from registry.kinds.job.learning.step import Features, LearningStep, SavingStep, Treatments, ending
from registry.kinds.job.learning.task_runner import Selection
from registry.kinds.job.ports import Wire
from registry.learning import specs, tasks
from registry.learning.records import PreprocessingRecord


class FitPreprocessing(SavingStep):
    features: Annotated[Features, Field(min_length=1)]
    preprocess: Treatments = Field(default_factory=dict)

    gives_rows: ClassVar = True
    gives: ClassVar = "preprocessing"
    figures: ClassVar = ("unusable_rows",)

    def gives_only_input_rows(self) -> bool:
        return True

    def run(self, context: StepContext) -> None:
        with task_runner.opened(context) as runner:
            with runner.reading(self.input, to_join=True) as source:
                choices = source.types.choices(list(dict.fromkeys(self.features)), self.preprocess, context.settings)
                readings = {choice.column: choice.kind for choice in choices}
                training = Selection("train" if source.is_split else None)
                source.require_memory(training, len(readings))
                training_rows = source.write(readings, training)
                all_rows = source.write(readings, Selection())
                data = source.record(training, training_rows)
            fitted = runner.run(tasks.FitPreprocessing(training_rows, choices))
            files = runner.made()
            applied = runner.run(tasks.ApplyPreprocessing(all_rows), files)
            spec = msgspec.json.decode(files[specs.PREPROCESSING_FILE], type=specs.Preprocessing)
            record = PreprocessingRecord(spec.inputs, spec.width, data, self.as_written(), fitted.libraries)
            state, message = ending(fitted)
            with context.working() as space:
                context.done(
                    space.tx,
                    state=state,
                    message=message,
                    data=runner.joined(space, applied),
                    artifact=context.add_artifact(space.tx, "preprocessing", files, record, name=self.save_as),
                    unusable_rows=applied.unusable_rows,
                )


class ApplyPreprocessing(LearningStep):
    preprocessing: Word

    gives_rows: ClassVar = True
    gives: ClassVar = "preprocessing"
    figures: ClassVar = ("unusable_rows",)

    def wires(self) -> dict[Location, Wire]:
        return {("preprocessing",): Wire(self.preprocessing, ("preprocessing",))}

    def gives_only_input_rows(self) -> bool:
        return True

    def run(self, context: StepContext) -> None:
        fitted = context.artifact(self.preprocessing)
        with task_runner.opened(context) as runner:
            with runner.reading(self.input, to_join=True) as source:
                rows = source.write(fitted.record_as(PreprocessingRecord).inputs, Selection(), may_be_empty=True)
            applied = runner.run(tasks.ApplyPreprocessing(rows), context.files(fitted))
            with context.working() as space:
                data = runner.joined(space, applied)
                context.done(space.tx, data=data, artifact=fitted, unusable_rows=applied.unusable_rows)
