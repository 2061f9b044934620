"""Training a model on columns, and continuing one. The result is the model's files. This needs the extra `ml`.

A model with several labels has an estimator for each, and one graph. Each function raises RowmillError.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse

from registry.errors import RowmillError, counted
from registry.learning import algorithms, features, fitting, reporting, specs, values
from registry.learning.algorithms import ALGORITHMS, Fitted, Problem
from registry.learning.features import Findings, Matrix, Preprocessor
from registry.learning.graphs import Graph
from registry.learning.reporting import Reporter
from registry.learning.specs import ModelSpec, Output, Preprocessing, Words
from registry.learning.tasks import FeatureChoice, Label, Limits, Method, memory_refusal
from registry.learning.values import Values

MAX_CLASSES = 1000
# A label of integers with at most this many values holds classes, unless the task is declared.
_MAX_INTEGER_CLASSES = 20
# The default size of a vocabulary, for an algorithm that needs every zero written out.
_DENSE_WORDS = 1000
# Above this width, one-hot columns are worth keeping sparse.
_SPARSE_CATEGORIES = 100
_ROWS_AT_ONCE, _ENCODED_ROWS_AT_ONCE = 20_000, 1000
_MAX_BATCH_ROWS, _NUMBERS_IN_A_BATCH = 4096, 1 << 24


class Trained(NamedTuple):
    files: dict[str, bytes]
    # The rows that it learned from.
    rows: int
    holds_rows: bool


@dataclass
class _Target:
    """One label's values, as the positions of classes or as amounts. The estimator learns (value - offset) / scale."""

    output: Output
    values: Matrix
    offset: float = 0
    scale: float = 1


def fit_preprocessing(
    columns: Mapping[str, Values], choices: Sequence[FeatureChoice], method: Method, reporter: Reporter
) -> Preprocessing:
    """Fit preprocessing with the defaults that suit the algorithm."""
    only_counts = all(choice.kind in (None, "text", "category") and not choice.text_encoder for choice in choices)
    takes_sparse = ALGORITHMS[method.algorithm].takes_sparse(method, only_counts)
    return fitting.fit(columns, choices, reporter, fitting.DEFAULT_WORDS if takes_sparse else _DENSE_WORDS)


def train(
    columns: Mapping[str, Values],
    preprocessing: Preprocessing,
    labels: Sequence[Label],
    method: Method,
    limits: Limits,
    reporter: Reporter,
) -> Trained:
    """Train a new model. No label may be NULL."""
    algorithm = ALGORITHMS[method.algorithm]
    if method.algorithm == "svm" and not method.kernel:
        kernel = algorithms.default_kernel(len(columns[labels[0].column]), _has_words(preprocessing))
        method = msgspec.structs.replace(method, kernel=kernel)
        reporter.log(f"its kernel is {kernel}")
    training = _Training(preprocessing, method, limits, reporter)
    matrix, usable = training.matrix(columns, [label.column for label in labels if label.task == "regression"])
    targets = [_target(label, _chosen(columns[label.column], usable)) for label in labels]
    for target in targets:
        if algorithm.scales_labels and not target.output.classes:
            target.offset, target.scale = float(target.values.mean()), float(target.values.std()) or 1.0
    return training.fit(matrix, targets, lambda _, problem: algorithm.fit(problem))


def fine_tune(
    columns: Mapping[str, Values], files: Mapping[str, bytes], method: Method, limits: Limits, reporter: Reporter
) -> Trained:
    """Continue a model. Its preprocessing and its classes stay as they are."""
    outputs = msgspec.json.decode(files[specs.MODEL_FILE], type=ModelSpec).outputs
    preprocessing = msgspec.json.decode(files[specs.PREPROCESSING_FILE], type=Preprocessing)
    with np.load(BytesIO(files[specs.WEIGHTS_FILE]), allow_pickle=False) as stored:
        arrays = [
            {name.partition(".")[2]: stored[name] for name in stored if name.startswith(f"{position}.")}
            for position in range(len(outputs))
        ]
    training = _Training(preprocessing, method, limits, reporter)
    matrix, usable = training.matrix(columns, [output.label for output in outputs if not output.classes])
    targets = [
        _Target(output, _encoded(output, _chosen(columns[output.label], usable)), *own.pop("scaling").tolist())
        for output, own in zip(outputs, arrays, strict=True)
    ]
    resume = ALGORITHMS[method.algorithm].resume
    assert resume, "only a model that can be continued has weights"
    return training.fit(matrix, targets, lambda position, problem: resume(problem, arrays[position]))


def _has_words(preprocessing: Preprocessing) -> bool:
    return any(isinstance(feature, Words) for feature in preprocessing.features)


def _chosen(column: Values, positions: Matrix | None) -> Values:
    if positions is None:
        return column
    return column[positions] if isinstance(column, np.ndarray) else [column[each] for each in positions.tolist()]


def _target(label: Label, column: Values) -> _Target:
    distinct = set() if label.task == "regression" else set(map(values.text, set(column)))
    task = label.task or ("classification" if len(distinct) <= _MAX_INTEGER_CLASSES else "regression")
    if task == "regression":
        output = Output(label.column, label.type, task, [], has_probabilities=False)
    elif len(distinct) < 2:
        raise RowmillError(f"the label {label.column} has one class in the training rows, and needs at least two")
    elif len(distinct) > MAX_CLASSES:
        advice = "; to predict an amount, set task: regression" if label.is_numeric else ""
        raise RowmillError(
            f"the label {label.column} has {len(distinct):,} classes, and the most is {MAX_CLASSES:,}{advice}"
        )
    else:
        classes = sorted(distinct, key=float) if label.is_numeric else sorted(distinct)
        output = Output(label.column, label.type, task, classes, has_probabilities=False)
    return _Target(output, _encoded(output, column))


def _encoded(output: Output, column: Values) -> Matrix:
    if not output.classes:
        return values.numbers(column)
    known = {name: position for position, name in enumerate(output.classes)}
    positions = np.fromiter((known.get(values.text(value), -1) for value in column), np.int64, len(column))
    if unknown := int((positions < 0).sum()):
        raise RowmillError(
            f"the label {output.label} has a class that the model does not know, in {counted(unknown)};"
            " only a train step can add a class"
        )
    return positions


@dataclass(frozen=True)
class _Training:
    preprocessing: Preprocessing
    method: Method
    limits: Limits
    reporter: Reporter

    def matrix(self, columns: Mapping[str, Values], amounts: Sequence[str]) -> tuple[Matrix, Matrix | None]:
        """Return the usable rows' features, and their positions if any row is left out. `amounts` names labels."""
        rows = len(columns[self.preprocessing.features[0].column])
        matrix, findings = self._features(columns, rows)
        for label in amounts:
            odd = np.flatnonzero(~(abs(values.numbers(columns[label])) <= values.LARGEST))
            findings.faults |= dict.fromkeys(odd.tolist(), f"the label {label} is no finite number")
        if not findings.faults:
            return matrix, None
        reasons = reporting.summary(Counter(findings.faults.values()))
        if len(findings.faults) == rows:
            raise RowmillError(f"no training row is usable: {reasons}")
        self.reporter.warn(f"training left out {counted(len(findings.faults))}: {reasons}")
        usable = np.delete(np.arange(rows), list(findings.faults))
        return matrix[usable], usable

    def _features(self, columns: Mapping[str, Values], rows: int) -> tuple[Matrix, Findings]:
        preprocessing, width = self.preprocessing, self.preprocessing.width
        sparse_width = sum(feature.width for feature in preprocessing.features if feature.is_counts)
        takes_sparse = ALGORITHMS[self.method.algorithm].takes_sparse(self.method, sparse_width == width)
        is_sparse = takes_sparse and (_has_words(preprocessing) or sparse_width > _SPARSE_CATEGORIES)
        if (needed := 8 * rows * (width - sparse_width if is_sparse else width)) > self.limits.memory_bytes:
            raise RowmillError(memory_refusal(needed, self.limits.memory_bytes))
        preprocessor, findings = Preprocessor(preprocessing, threads=self.limits.threads), Findings()
        is_slow = any(feature.reads in ("text", "image") for feature in preprocessing.features)
        step = _ENCODED_ROWS_AT_ONCE if is_slow or width > _SPARSE_CATEGORIES else _ROWS_AT_ONCE
        parts, matrix = [], np.empty((0 if is_sparse else rows, width))
        for start in range(0, rows, step):
            self.reporter.update(f"computing features: row {start:,} of {rows:,}")
            blocks, found = preprocessor.blocks(
                {name: columns[name][start : start + step] for name in preprocessing.inputs}
            )
            findings.add(found, start)
            if is_sparse:
                parts.append(sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr"))
            else:
                matrix[start : start + step] = features.dense(blocks)
        return sparse.vstack(parts, "csr") if is_sparse else matrix, findings

    def fit(self, matrix: Matrix, targets: Sequence[_Target], fit: Callable[[int, Problem], Fitted]) -> Trained:
        graph, outputs, estimators = Graph(self.preprocessing.width), [], []
        arrays: dict[str, Matrix] = {}
        for position, target in enumerate(targets):
            fitted = self._fit_one(matrix, target, partial(fit, position))
            self._require_size(fitted.least_bytes)
            ends = fitted.write(graph)
            if (target.offset, target.scale) != (0, 1):
                ends = graph.rescaled(ends, target.offset, target.scale)
            outputs.append(msgspec.structs.replace(target.output, has_probabilities=bool(ends.probabilities)))
            graph.finish_output(position, outputs[-1], ends)
            if fitted.arrays:
                own = {**fitted.arrays, "scaling": np.array([target.offset, target.scale])}
                arrays |= {f"{position}.{name}": array for name, array in own.items()}
            estimators.append(fitted)
        widest = max(self.preprocessing.width, *(fitted.numbers_for_a_row for fitted in estimators))
        batch_rows = max(1, min(_MAX_BATCH_ROWS, _NUMBERS_IN_A_BATCH // widest))
        files = {
            specs.MODEL_FILE: msgspec.json.encode(ModelSpec(self.method.algorithm, outputs, batch_rows)),
            specs.PREPROCESSING_FILE: msgspec.json.encode(self.preprocessing),
            specs.ONNX_FILE: graph.serialized(),
        }
        if arrays:
            np.savez(weights := BytesIO(), allow_pickle=False, **arrays)
            files[specs.WEIGHTS_FILE] = weights.getvalue()
        self._require_size(sum(map(len, files.values())))
        return Trained(files, matrix.shape[0], any(fitted.holds_rows for fitted in estimators))

    def _fit_one(self, matrix: Matrix, target: _Target, fit: Callable[[Problem], Fitted]) -> Fitted:
        from sklearn.exceptions import ConvergenceWarning

        label, classes = target.output.label, len(target.output.classes)
        what = f"{classes:,} classes" if classes else "an amount"
        self.reporter.log(f"learning {label}, {what}, from {counted(matrix.shape[0])} by {self.method.algorithm}")
        problem = Problem(
            matrix,
            target.values if classes else (target.values - target.offset) / target.scale,
            classes,
            self.method,
            self.preprocessing,
            self.limits.threads,
            lambda text: self.reporter.update(f"learning {label}: {text}"),
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                fitted = fit(problem)
            except ValueError as error:
                raise RowmillError(f"{self.method.algorithm} cannot learn {label}: {error}") from None
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            self.reporter.log(f"it was still improving on {label} when it reached its last round")
        return fitted

    def _require_size(self, size: int) -> None:
        if size > self.limits.artifact_bytes:
            raise RowmillError(
                f"the model takes at least {size:,} bytes, and the setting max_artifact_bytes is"
                f" {self.limits.artifact_bytes:,}; make it smaller, for example with max_depth or another algorithm"
            )
