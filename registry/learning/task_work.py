"""Carrying out a learning task, in its subprocess. This needs the extra `ml`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from registry.errors import RowmillError, counted
from registry.learning import fitting, reporting, row_files, scoring, specs, tasks, values
from registry.learning.features import Findings, Matrix, Preprocessor
from registry.learning.models import Model, Predictions
from registry.learning.packaging import building
from registry.learning.records import OutputScores
from registry.learning.reporting import Reporter
from registry.learning.specs import Feature, Output, Preprocessing
from registry.learning.tasks import Assignment, Result, RowFiles
from registry.learning.values import Columns

_LIBRARIES = ("rowmill", "numpy", "scipy", "scikit-learn", "skl2onnx", "onnx", "onnxruntime")


class Work:
    def __init__(self, assignment: Assignment, task: tasks.LearningTask, reporter: Reporter) -> None:
        self._task, self._limits, self._reporter = task, assignment.limits, reporter
        self._folder = Path(assignment.folder)
        self._given = {path.name: path.read_bytes() for path in (self._folder / tasks.GIVEN).iterdir()}
        rows = 0 if isinstance(self._task, tasks.BuildPackage) else self._task.rows.rows
        self._result = Result(rows=rows, warnings=reporter.warnings)
        # The rows for each reason to be unusable, and for each column with a category that training did not see.
        self._faults: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()

    def run(self) -> Result:
        match task := self._task:
            case tasks.FitPreprocessing():
                fitted = fitting.fit(row_files.whole(task.rows), task.features, self._reporter)
                self._store({specs.PREPROCESSING_FILE: msgspec.json.encode(fitted)})
            case tasks.ApplyPreprocessing():
                self._apply(task.rows)
            case tasks.Train() | tasks.FineTune():
                files = self._train(task)
                if task.held_out:
                    self._result.scores = self._score(Model(files, threads=self._limits.threads), task.held_out)
            case tasks.Evaluate():
                self._result.scores = self._score(Model(self._given, threads=self._limits.threads), task.rows)
            case tasks.Predict():
                self._predict(task)
            case tasks.BuildPackage():
                building.build(self._given, task.manifest, task.include, self._folder / tasks.MADE)
        self._result.unusable_rows = self._faults.total()
        if self._faults:
            self._reporter.log(f"unusable: {reporting.summary(self._faults)}")
        for column, rows in self._unseen.items():
            self._reporter.log(f"{column} has a category that training did not see, in {counted(rows)}")
        return self._result

    def _store(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            (self._folder / tasks.MADE / name).write_bytes(data)
        self._result.libraries = {name: version(name) for name in _LIBRARIES}

    @property
    def _given_preprocessing(self) -> Preprocessing:
        return msgspec.json.decode(self._given[specs.PREPROCESSING_FILE], type=Preprocessing)

    def _train(self, task: tasks.Train | tasks.FineTune) -> dict[str, bytes]:
        from registry.learning import training

        columns, method, reporter = row_files.whole(task.rows), task.method, self._reporter
        if isinstance(task, tasks.FineTune):
            trained = training.fine_tune(columns, self._given, method, self._limits, reporter)
        else:
            if task.features:
                preprocessing = training.fit_preprocessing(columns, task.features, method, reporter)
            else:
                preprocessing = self._given_preprocessing
            trained = training.train(columns, preprocessing, task.labels, method, self._limits, reporter)
        self._store(trained.files)
        self._result.rows, self._result.holds_rows = trained.rows, trained.holds_rows
        return trained.files

    def _batches(self, rows: RowFiles) -> Iterator[tuple[int, Columns]]:
        for start, columns in row_files.batches(rows):
            self._reporter.update(f"row {start:,} of {rows.rows:,}")
            yield start, columns

    def _count(self, findings: Findings) -> None:
        self._faults.update(findings.faults.values())
        self._unseen.update({column: len(rows) for column, rows in findings.unseen.items()})

    def _score(self, model: Model, rows: RowFiles) -> list[OutputScores]:
        scored: dict[str, list[tuple[Any, Any, Any]]] = {output.label: [] for output in model.spec.outputs}
        for _, columns in self._batches(rows):
            self._count(predictions := model.predict(columns))
            for output in model.spec.outputs:
                truths = columns[output.label] if output.classes else values.numbers(columns[output.label]).tolist()
                confidences = predictions.confidences.get(output.label, [None] * len(truths))
                scored[output.label] += zip(truths, predictions.values[output.label], confidences, strict=True)
        return [_scores(output, scored[output.label]) for output in model.spec.outputs]

    def _predict(self, task: tasks.Predict) -> None:
        model = Model(self._given, threads=self._limits.threads)
        added = self._result.added_columns
        for output in model.spec.outputs:
            added[f"predicted_{output.label}"] = output.type if output.classes else "real"
            if output.has_probabilities:
                added[f"confidence_{output.label}"] = "real"
        added |= {"prediction_error": "text", "unseen_categories": "text"}
        with (self._folder / tasks.ADDED_COLUMNS).open("w", encoding="utf-8") as file:
            for start, columns in self._batches(task.rows):
                self._count(predictions := model.predict(columns))
                if predictions.faults and task.fails_on_unusable:
                    position, fault = min(predictions.faults.items())
                    raise RowmillError(f"row {start + position + 1:,} is unusable: {fault}")
                row_files.write_columns(file, start, _prediction_columns(predictions))

    def _apply(self, rows: RowFiles) -> None:
        preprocessor = Preprocessor(self._given_preprocessing, threads=self._limits.threads)
        features = preprocessor.spec.features
        self._result.added_columns = {f"encoded_{feature.column}": _type_of(feature) for feature in features}
        self._result.added_columns["preprocessing_error"] = "text"
        with (self._folder / tasks.ADDED_COLUMNS).open("w", encoding="utf-8") as file:
            for start, columns in self._batches(rows):
                blocks, findings = preprocessor.blocks(columns)
                self._count(findings)
                faults = [findings.faults.get(row) for row in range(blocks[0].shape[0])]
                encoded = [
                    (None if fault else value for value, fault in zip(_stored(feature, block), faults, strict=True))
                    for feature, block in zip(features, blocks, strict=True)
                ]
                row_files.write_columns(file, start, [*encoded, faults])


def _scores(output: Output, rows: list[tuple[Any, Any, Any]]) -> OutputScores:
    """Score rows of a truth, a prediction and its confidence."""
    if not output.classes:
        rows = [row for row in rows if row[1] is not None and abs(row[0]) <= values.LARGEST]
        return scoring.of_amounts(output.label, [row[0] for row in rows], [row[1] for row in rows])
    auc = None
    if len(output.classes) == 2 and output.has_probabilities:
        positive = output.classes[1]
        auc = scoring.roc_auc(
            [
                (confidence if predicted == positive else 1 - confidence, truth == positive)
                for truth, predicted, confidence in rows
                if predicted is not None
            ]
        )
    return scoring.of_classes(output.label, [row[0] for row in rows], [row[1] for row in rows], auc)


def _prediction_columns(predictions: Predictions) -> Iterator[list[Any]]:
    for label, predicted in predictions.values.items():
        yield predicted
        if label in predictions.confidences:
            yield predictions.confidences[label]
    unseen: dict[int, str] = {}
    for column, positions in predictions.unseen.items():
        unseen |= {row: f"{unseen[row]}, {column}" if row in unseen else column for row in positions}
    for notes in predictions.faults, unseen:
        yield list(map(notes.get, range(len(predicted))))


def _type_of(feature: Feature) -> str:
    if isinstance(feature, specs.Words):
        return "jsonb"
    return "double precision" if feature.is_scalar else "double precision[]"


def _stored(feature: Feature, block: Matrix) -> Iterator[object]:
    """Yield each row's value in the column that `_type_of` describes. Words are an object of terms and weights."""
    if feature.is_scalar:
        yield from block.ravel().tolist()
    elif isinstance(feature, specs.Words):
        for row in block:
            weights = zip(row.indices.tolist(), row.data.tolist(), strict=True)
            yield msgspec.json.encode({feature.terms[term]: weight for term, weight in weights}).decode()
    else:
        for row in block:
            numbers = row.toarray()[0] if feature.is_counts else row
            yield "{" + ",".join(map(str, numbers.tolist())) + "}"
