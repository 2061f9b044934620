"""Writing trained estimators as one ONNX graph. `specs` names its input and outputs. This needs the extra `ml`.

skl2onnx converts most estimators. Layers, forests and nearest neighbours are written here, because its graphs for those
are many times larger or slower.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from registry.learning import specs
from registry.learning.features import Matrix
from registry.learning.specs import Output

# Old enough for every current runtime, also in a browser.
_IR_VERSION, _OPSET = 8, 17
_ML = "ai.onnx.ml"
_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid"}


class Ends(NamedTuple):
    """The names of the values in which one estimator's nodes end."""

    prediction: str
    probabilities: str | None = None


class Graph:
    def __init__(self, width: int) -> None:
        self._width = width
        self._numbers = count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[Any] = []

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant_{next(self._numbers)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Add a node, and return the name of its last output."""
        names = [f"value_{next(self._numbers)}" for _ in range(outputs)]
        self._nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[-1]

    def _argmax(self, scores: str) -> str:
        return self.node("ArgMax", scores, axis=1, keepdims=0)

    def layers(self, weights: Sequence[Matrix], biases: Sequence[Matrix], activation: str, ending: str) -> Ends:
        """Add dense layers. They end in a `value`, in `scores` for the classes, or in their `probabilities`."""
        if ending != "value" and weights[-1].shape[1] == 1:
            # Two classes have one score, which is the second class's lead over the first.
            weights = [*weights[:-1], np.pad(weights[-1], ((0, 0), (1, 0)))]
            biases = [*biases[:-1], np.pad(biases[-1], (1, 0))]
        value = specs.ONNX_INPUT
        for depth, (matrix, bias) in enumerate(zip(weights, biases, strict=True)):
            value = self.node(_ACTIVATIONS[activation], value) if depth else value
            value = self.node("Gemm", value, self.constant(matrix), self.constant(bias))
        if ending == "value":
            return Ends(value)
        return Ends(self._argmax(value), self.node("Softmax", value, axis=1) if ending == "probabilities" else None)

    def neighbours(self, rows: Matrix, labels: Matrix, neighbours: int, classes: int) -> Ends:
        """Add the vote of the nearest rows, or their mean if there are no classes."""
        # The differences between these sums are lost in 32 bits.
        known = self.node("Cast", self.constant(rows.T), to=TensorProto.DOUBLE)
        half_squares = np.square(rows.astype(np.float32), dtype=np.float64).sum(axis=1) / 2
        products = self.node("MatMul", self.node("Cast", specs.ONNX_INPUT, to=TensorProto.DOUBLE), known)
        nearness = self.node("Sub", products, self.constant(half_squares, np.float64))
        nearest = self.node("TopK", nearness, self.constant([neighbours], np.int64), outputs=2)
        votes = self.node("Gather", self.constant(labels[:, None], np.int64 if classes else np.float32), nearest)
        if classes:
            matches = self.node("Equal", votes, self.constant(np.arange(classes), np.int64))
            votes = self.node("Cast", matches, to=TensorProto.FLOAT)
        mean = self.node("ReduceMean", votes, axes=[1], keepdims=0)
        return Ends(self._argmax(mean), mean) if classes else Ends(mean)

    def forest(self, trees: Sequence[Any], classes: int) -> Ends:
        """Add the mean of scikit-learn's trees."""
        parts = [_tree_attributes(number, tree) for number, tree in enumerate(trees)]
        attributes = {name: np.concatenate([part[name] for part in parts]).tolist() for name in parts[0]}
        attributes["nodes_modes"] = [b"LEAF" if is_leaf else b"BRANCH_LEQ" for is_leaf in attributes["nodes_modes"]]
        total = self.node("TreeEnsembleRegressor", specs.ONNX_INPUT, domain=_ML, n_targets=classes or 1, **attributes)
        mean = self.node("Div", total, self.constant(len(trees)))
        return Ends(self._argmax(total), mean) if classes else Ends(mean)

    def converted(self, estimator: Any, classes: int) -> Ends:
        from skl2onnx import to_onnx
        from skl2onnx.common.data_types import FloatTensorType

        graph = to_onnx(
            estimator,
            initial_types=[(specs.ONNX_INPUT, FloatTensorType([None, self._width]))],
            options={"zipmap": False} if classes else None,
            target_opset={"": _OPSET, _ML: 1},
        ).graph
        prefix = f"converted_{next(self._numbers)}_"
        for part in *graph.node, *graph.initializer:
            part.name = prefix + part.name
        for node in graph.node:
            node.input[:] = [name if name in ("", specs.ONNX_INPUT) else prefix + name for name in node.input]
            node.output[:] = [prefix + name for name in node.output]
        self._nodes += graph.node
        self._constants += graph.initializer
        names = [prefix + output.name for output in graph.output]
        return Ends(names[0], names[1] if hasattr(estimator, "predict_proba") else None)

    def rescaled(self, ends: Ends, offset: float, scale: float) -> Ends:
        return Ends(self.node("Add", self.node("Mul", ends.prediction, self.constant(scale)), self.constant(offset)))

    def finish_output(self, position: int, output: Output, ends: Ends) -> None:
        flat = self.node("Reshape", ends.prediction, self.constant([-1], np.int64))
        type_ = TensorProto.INT64 if output.classes else TensorProto.FLOAT
        self._name_output(flat, specs.prediction_name(position), type_, [])
        if ends.probabilities:
            name = specs.probabilities_name(position)
            self._name_output(ends.probabilities, name, TensorProto.FLOAT, [len(output.classes)])

    def _name_output(self, value: str, name: str, type_: int, shape: list[int]) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, type_, ["rows", *shape]))

    def serialized(self) -> bytes:
        features = helper.make_tensor_value_info(specs.ONNX_INPUT, TensorProto.FLOAT, ["rows", self._width])
        graph = helper.make_graph(self._nodes, "model", [features], self._outputs, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        if any(node.domain == _ML for node in self._nodes):
            opsets.append(helper.make_opsetid(_ML, 1))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="rowmill")
        data: bytes = model.SerializeToString()
        return data


def _tree_attributes(number: int, tree: Any) -> dict[str, Matrix]:
    is_leaf = tree.children_left < 0
    # A 32-bit value is at most a 64-bit threshold exactly if it is at most that threshold rounded down.
    thresholds = tree.threshold.astype(np.float32)
    thresholds = np.where(thresholds > tree.threshold, np.nextafter(thresholds, np.float32(-np.inf)), thresholds)
    weights = tree.value[:, 0, :]
    # Most leaves hold one class, so zeros are left out. A leaf needs at least one weight.
    is_kept = (weights != 0) | (np.arange(weights.shape[1]) == weights.argmax(axis=1)[:, None])
    leaves, targets = np.nonzero(is_kept & is_leaf[:, None])
    return {
        "nodes_treeids": np.full(tree.node_count, number),
        "nodes_nodeids": np.arange(tree.node_count),
        "nodes_modes": is_leaf,
        "nodes_featureids": np.maximum(tree.feature, 0),
        "nodes_values": thresholds,
        "nodes_truenodeids": np.maximum(tree.children_left, 0),
        "nodes_falsenodeids": np.maximum(tree.children_right, 0),
        "target_treeids": np.full(len(leaves), number),
        "target_nodeids": leaves,
        "target_ids": targets,
        "target_weights": weights[leaves, targets],
    }
