"""Add a model's predictions to rows. Every row keeps its place, and one that cannot be predicted says why."""

from typing import ClassVar, Literal

from registry.errors import counted
from registry.kinds.job.context import StepContext
from registry.kinds.job.learning import task_runner
from registry.kinds.job.learning.step import ModelStep
from registry.kinds.job.learning.task_runner import Selection
from registry.learning import tasks
from registry.learning.records import ModelRecord


class Predict(ModelStep):
    on_unusable: Literal["mark", "fail"] = "mark"

    gives_rows: ClassVar = True
    figures: ClassVar = ("unusable_rows",)

    def gives_only_input_rows(self) -> bool:
        return True

    def run(self, context: StepContext) -> None:
        model = context.artifact(self.model)
        with task_runner.opened(context) as runner:
            with runner.reading(self.input, to_join=True) as source:
                rows = source.write(model.record_as(ModelRecord).inputs, Selection(), may_be_empty=True)
            result = runner.run(tasks.Predict(rows, self.on_unusable == "fail"), context.files(model))
            unusable = result.unusable_rows
            with context.working() as space:
                context.done(
                    space.tx,
                    message=f"{counted(unusable)} got no prediction; see prediction_error" if unusable else None,
                    data=runner.joined(space, result, numbered_as="row_id"),
                    unusable_rows=unusable,
                )
