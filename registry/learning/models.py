"""Loading a model from its files, and predicting with it. This needs the extra `ml`, but not scikit-learn.

Run it in a subprocess with a limit on memory. It imports no database driver.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from registry.learning import features, sessions, specs
from registry.learning.features import Findings, Matrix, Preprocessor
from registry.learning.specs import ModelSpec, Output, Preprocessing
from registry.learning.values import Values


@dataclass
class Predictions(Findings):
    """Each list has one item for each row. That item is None if the row is in `faults`."""

    # For each label, the class as text, or the number.
    values: dict[str, list[Any]] = field(default_factory=dict)
    # For each label that has probabilities, that of the predicted class.
    confidences: dict[str, list[float | None]] = field(default_factory=dict)
    # For each label and class that was asked for, the probability of that class.
    probabilities: dict[tuple[str, str], list[float | None]] = field(default_factory=dict)


class Model:
    """A loaded model. Raises RowmillError if it or one of its encoders cannot be loaded."""

    def __init__(self, files: Mapping[str, bytes], *, threads: int = 0) -> None:
        self.spec = msgspec.json.decode(files[specs.MODEL_FILE], type=ModelSpec)
        preprocessing = msgspec.json.decode(files[specs.PREPROCESSING_FILE], type=Preprocessing)
        self.inputs = preprocessing.inputs
        self.preprocessor = Preprocessor(preprocessing, threads=threads)
        self._session = sessions.load(files[specs.ONNX_FILE], "the model", threads)
        self._output_names = [node.name for node in self._session.get_outputs()]

    def predict_rows(self, rows: Sequence[Mapping[str, Any]]) -> Predictions:
        return self.predict({name: [row.get(name) for row in rows] for name in self.inputs})

    def predict(
        self, columns: Mapping[str, Values], *, probabilities_of: Sequence[tuple[str, str]] = ()
    ) -> Predictions:
        """Predict every label for every row. `learning.values` says in which forms a value may come."""
        outputs = self.spec.outputs
        predictions = Predictions(
            values={output.label: [] for output in outputs},
            confidences={output.label: [] for output in outputs if output.has_probabilities},
            probabilities={label_and_class: [] for label_and_class in probabilities_of},
        )
        for start in range(0, len(columns[next(iter(self.inputs))]), self.spec.batch_rows):
            batch = {name: columns[name][start : start + self.spec.batch_rows] for name in self.inputs}
            blocks, findings = self.preprocessor.blocks(batch)
            results = self.run(features.dense(blocks, np.float32))
            for position, output in enumerate(outputs):
                predicted = results[specs.prediction_name(position)]
                predictions.values[output.label] += _decoded(output, predicted)
                if output.has_probabilities:
                    by_class = results[specs.probabilities_name(position)]
                    for (label, name), column in predictions.probabilities.items():
                        if label == output.label:
                            column += by_class[:, output.classes.index(name)].tolist()
                    predicted = by_class.max(axis=1)
                    predictions.confidences[output.label] += predicted.tolist()
                for row in np.flatnonzero(~np.isfinite(predicted)).tolist():
                    findings.faults.setdefault(row, "its features are too large for the model to compute with")
            predictions.add(findings, start)
        for column in (
            *predictions.values.values(),
            *predictions.confidences.values(),
            *predictions.probabilities.values(),
        ):
            for row in predictions.faults:
                column[row] = None
        return predictions

    def run(self, matrix: Matrix) -> dict[str, Any]:
        """Run the graph on rows of 32-bit floats, and return its outputs by name."""
        return dict(zip(self._output_names, self._session.run(None, {specs.ONNX_INPUT: matrix}), strict=True))


def _decoded(output: Output, predicted: Matrix) -> list[Any]:
    numbers: list[Any] = predicted.tolist()
    return [output.classes[position] for position in numbers] if output.task == "classification" else numbers
