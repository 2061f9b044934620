"""Train a model on the training rows, or continue one. Either step stores a new version, which is not yet approved."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

import msgspec
from pydantic import Field, model_validator

from registry.db.database import Transaction
from registry.declarations.texts import Columns
from registry.declarations.training import ALGORITHMS, SPLIT_COLUMN, AlgorithmName, Seed
from registry.declarations.workflows import Word
from registry.errors import Location, Problem, RowmillError, counted
from registry.kinds.job.context import StepContext
from registry.kinds.job.learning import task_runner
from registry.kinds.job.learning.step import Features, ModelStep, SavingStep, Treatments, ending
from registry.kinds.job.learning.task_runner import Input, Readings, Selection, TaskRunner
from registry.kinds.job.ports import Wire
from registry.learning import scoring, specs, tasks
from registry.learning.artifacts import Artifact
from registry.learning.records import DataRecord, ModelRecord, PreprocessingRecord
from registry.learning.tasks import FeatureChoice, Method, Result, RowFiles
from registry.settings.model import Settings
from registry.validation import contradictions
from registry.values import Real, Whole

# The held-out rows on which a step reports its model's metrics. `evaluate` uses all of them.
_HELD_OUT_ROWS = 20_000
_SETTINGS = {setting for algorithm in ALGORITHMS.values() for setting in algorithm.settings}

_Rounds = Annotated[Whole, Field(ge=1, le=100_000)]
_Positive = Annotated[Real, Field(gt=0)]


class _TrainingStep(SavingStep):
    seed: Seed = 0
    epochs: _Rounds | None = None
    batch_size: Annotated[Whole, Field(ge=1)] | None = None
    learning_rate: _Positive | None = None

    gives: ClassVar = "model"
    figures: ClassVar = ("training_rows",)

    def _method(self, algorithm: str) -> Method:
        return Method(algorithm, self.seed, **self.model_dump(include=_SETTINGS, exclude_none=True))

    def _write_rows(
        self, context: StepContext, source: Input, readings: Readings, labels: Sequence[str]
    ) -> tuple[RowFiles, RowFiles | None, DataRecord]:
        """Write the training rows, and apart from them some held-out rows, if there are any."""
        training = Selection("train" if source.is_split else None, labels)
        source.require_memory(training, len(readings))
        rows, held_out = source.write(readings, training), None
        if source.is_split:
            partition = "validation" if source.count(Selection("validation", labels, 1)) else "test"
            held_out = source.write(readings, Selection(partition, labels, _HELD_OUT_ROWS), may_be_empty=True)
        else:
            context.log(f"{self.input} has no column {SPLIT_COLUMN}, so no row is held out")
        return rows, held_out if held_out and held_out.rows else None, source.record(training, rows)

    def _store(
        self, context: StepContext, runner: TaskRunner, result: Result, data: DataRecord, base: Artifact | None = None
    ) -> None:
        files, metrics = runner.made(), scoring.by_name(result.scores)
        spec = msgspec.json.decode(files[specs.MODEL_FILE], type=specs.ModelSpec)
        record = ModelRecord(
            algorithm=spec.algorithm,
            inputs=msgspec.json.decode(files[specs.PREPROCESSING_FILE], type=specs.Preprocessing).inputs,
            outputs=spec.outputs,
            data=msgspec.structs.replace(data, rows=result.rows),
            seed=self.seed,
            settings=self.as_written(),
            libraries=result.libraries,
            metrics=metrics,
            holds_rows=result.holds_rows,
            continues=base.reference if base else None,
        )
        if metrics:
            context.log(f"on {counted(result.scores[0].rows, 'held-out row')}: {scoring.as_text(metrics)}")
        state, message = ending(result)
        with context.leased_run.transaction() as tx:
            model = context.add_artifact(tx, "model", files, record, name=self.save_as or (base.name if base else None))
            context.done(tx, state=state, message=message or model.reference, artifact=model, training_rows=result.rows)


class Train(_TrainingStep):
    label: Annotated[Columns, Field(min_length=1)]
    # By default every column but the labels and the key.
    features: Features = Field(default_factory=list)
    preprocess: Treatments = Field(default_factory=dict)
    # In place of `features` and `preprocess`.
    preprocessing: Word | None = None
    algorithm: AlgorithmName
    task: Literal["classification", "regression"] | None = None
    layers: Annotated[list[Annotated[Whole, Field(ge=1, le=10_000)]], Field(min_length=1, max_length=20)] | None = None
    activation: Literal["relu", "tanh", "logistic"] | None = None
    trees: _Rounds | None = None
    max_depth: _Rounds | None = None
    min_leaf_rows: Annotated[Whole, Field(ge=1, le=1_000_000_000)] | None = None
    neighbours: Annotated[Whole, Field(ge=1, le=1000)] | None = None
    kernel: Literal["linear", "rbf", "poly", "sigmoid"] | None = None
    c: _Positive | None = None
    # Whether each class weighs the same, however many rows it has.
    balance: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        algorithm = ALGORITHMS[self.algorithm]
        takes = f"takes only {', '.join(algorithm.settings)}" if algorithm.settings else "has no settings"
        problems = [
            Problem((name,), f"is no setting of {self.algorithm}, which {takes}")
            for name in sorted(_SETTINGS - set(algorithm.settings))
            if getattr(self, name)
        ]
        if self.task and algorithm.task not in (None, self.task):
            problems.append(Problem(("task",), f"should be {algorithm.task} for {self.algorithm}"))
        if len(set(self.label)) < len(self.label):
            problems.append(Problem(("label",), "names a column twice"))
        if both := [name for name in self.features if name in self.label]:
            problems.append(Problem(("features",), f"holds {both[0]}, which is a label"))
        if self.preprocessing and (self.features or self.preprocess):
            problems.append(Problem(("preprocessing",), "decides the features, so leave features and preprocess out"))
        contradictions(problems)
        return self

    def wires(self) -> dict[Location, Wire]:
        return {("preprocessing",): Wire(self.preprocessing, ("preprocessing",))} if self.preprocessing else {}

    def run(self, context: StepContext) -> None:
        fitted = self._fitted_preprocessing(context)
        with task_runner.opened(context, trains=True) as runner:
            with runner.reading(self.input) as source:
                labels = [source.types.label(name, self.task or ALGORITHMS[self.algorithm].task) for name in self.label]
                choices = [] if fitted else self._choices(context, source)
                readings = {choice.column: choice.kind for choice in choices}
                if fitted:
                    readings |= self._inputs_of(context, fitted, source)
                readings |= {label.column: "number" if label.task == "regression" else None for label in labels}
                rows, held_out, data = self._write_rows(context, source, readings, self.label)
            task = tasks.Train(rows, held_out, choices, labels, self._method(self.algorithm))
            self._store(context, runner, runner.run(task, context.files(fitted) if fitted else None), data)

    def _fitted_preprocessing(self, context: StepContext) -> Artifact | None:
        """The preprocessing that the step names, or else that which its input comes with."""
        if self.preprocessing:
            return context.artifact(self.preprocessing)
        gives = {step.name: step.gives for step in context.job.steps}.get(self.input)
        is_inherited = gives == "preprocessing" and not (self.features or self.preprocess)
        return context.artifact(self.input) if is_inherited else None

    def _inputs_of(self, context: StepContext, fitted: Artifact, source: Input) -> Readings:
        record = fitted.record_as(PreprocessingRecord)
        if both := [name for name in self.label if name in record.inputs]:
            raise RowmillError(f"{fitted.reference} has the label {both[0]} among its features")
        is_of_these_rows = fitted.run_id == context.run.id or set(record.data.tables) & set(source.tables)
        if source.is_split and record.data.partition is None and is_of_these_rows:
            raise RowmillError(
                f"{fitted.reference} was fitted on rows that were not split, so it has seen the held-out rows;"
                " give fit_preprocessing the rows of the split step"
            )
        return record.inputs

    def _choices(self, context: StepContext, source: Input) -> list[FeatureChoice]:
        excluded = {*self.label, SPLIT_COLUMN, "id", *source.split_key} - self.preprocess.keys()
        features = self.features or [*source.types.default_features(excluded), *self.preprocess]
        if not (features := [name for name in dict.fromkeys(features) if name not in self.label]):
            raise RowmillError(f"{self.input} has no column to learn from, apart from the label and the key")
        return source.types.choices(features, self.preprocess, context.settings)


class FineTune(_TrainingStep, ModelStep):
    """By default the result is the next version of the model that it continues."""

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        if self.save_as:
            super().check(tx, settings, job)

    def run(self, context: StepContext) -> None:
        base = context.artifact(self.model)
        record = base.record_as(ModelRecord)
        if not ALGORITHMS[record.algorithm].can_be_continued:
            able = ", ".join(name for name, algorithm in ALGORITHMS.items() if algorithm.can_be_continued)
            raise RowmillError(
                f"{base.reference} was trained by {record.algorithm}, which cannot continue on new rows;"
                f" train it again on all rows, or use one of {able}"
            )
        labels = task_runner.label_readings(record.outputs)
        with task_runner.opened(context, trains=True) as runner:
            with runner.reading(self.input) as source:
                rows, held_out, data = self._write_rows(context, source, {**record.inputs, **labels}, list(labels))
            result = runner.run(tasks.FineTune(rows, held_out, self._method(record.algorithm)), context.files(base))
            tables = list(dict.fromkeys([*record.data.tables, *data.tables]))
            self._store(context, runner, result, msgspec.structs.replace(data, tables=tables), base)
