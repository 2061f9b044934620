"""Score a model on held-out rows, and store the evaluation."""

from typing import Any, ClassVar, Literal

import msgspec

from registry.errors import counted
from registry.kinds.job.context import StepContext
from registry.kinds.job.learning import task_runner
from registry.kinds.job.learning.step import ModelStep, SavingStep, ending
from registry.kinds.job.learning.task_runner import Selection
from registry.learning import scoring, tasks
from registry.learning.records import EVALUATION_FILE, EvaluationRecord, ModelRecord


class Evaluate(SavingStep, ModelStep):
    # By default test, or all rows if the input was not split.
    partition: Literal["test", "validation", "train", "all"] | None = None

    gives: ClassVar = "evaluation"
    figures: ClassVar = ("evaluated_rows", "unusable_rows", *scoring.CLASS_METRICS, *scoring.AMOUNT_METRICS)

    def run(self, context: StepContext) -> None:
        model, warnings = context.artifact(self.model), []
        trained = model.record_as(ModelRecord)
        labels = task_runner.label_readings(trained.outputs)
        with task_runner.opened(context) as runner:
            with runner.reading(self.input) as source:
                partition = self.partition or ("test" if source.is_split else "all")
                selection = Selection(None if partition == "all" else partition, list(labels))
                rows = source.write({**trained.inputs, **labels}, selection)
                # Two models may use different features, so with a key the rows are the same whatever else they hold.
                columns = {*source.split_key, *labels} if source.split_key else source.staged.columns
                data = source.record(selection, rows, digest=source.digest(selection, list(columns)))
                if not self.partition and not source.is_split and trained.data.digest == source.whole_digest:
                    warnings.append("these are the rows that the model was trained on; add a split step")
            result = runner.run(tasks.Evaluate(rows), context.files(model))
        if result.unusable_rows:
            warnings.append(f"{counted(result.unusable_rows)} got no prediction")
        metrics = scoring.by_name(result.scores)
        record = EvaluationRecord(model.reference, data, result.unusable_rows, metrics, result.scores)
        context.log(summary := f"{model.reference} on {counted(rows.rows)}: {scoring.as_text(metrics)}")
        state, message = ending(result, *warnings)
        files = {EVALUATION_FILE: msgspec.json.format(msgspec.json.encode(record))}
        with context.leased_run.transaction() as tx:
            context.done(
                tx,
                state=state,
                message=message or summary,
                artifact=context.add_artifact(tx, "evaluation", files, record, name=self.save_as, model=model),
                evaluated_rows=rows.rows,
                unusable_rows=result.unusable_rows,
                **dict[str, Any](metrics),
            )
