"""Small models that are written by hand, so that a test knows each prediction and waits for no training."""

import json
import subprocess
import sys

import msgspec
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from registry.learning import artifacts, specs
from registry.learning.records import DataRecord, ModelRecord


def number(column, *, allows_null=False):
    return specs.Number(column, allows_null, fill=0, offset=0, scale=1)


def linear_files(features, *labels):
    """Each label is its description, its weights with a column for each class, and its intercepts."""
    nodes, constants, outputs = [], [], []
    for n, (label, weights, intercepts) in enumerate(labels):
        constants += [
            numpy_helper.from_array(np.array(values, np.float32), f"{name}{n}")
            for name, values in (("weights", weights), ("intercepts", intercepts))
        ]
        nodes.append(helper.make_node("Gemm", [specs.ONNX_INPUT, f"weights{n}", f"intercepts{n}"], [f"scores{n}"]))
        prediction, probabilities = specs.prediction_name(n), specs.probabilities_name(n)
        if label.classes:
            nodes.append(helper.make_node("ArgMax", [f"scores{n}"], [prediction], axis=1, keepdims=0))
            nodes.append(helper.make_node("Softmax", [f"scores{n}"], [probabilities]))
            outputs.append(helper.make_tensor_value_info(prediction, TensorProto.INT64, [None]))
            outputs.append(helper.make_tensor_value_info(probabilities, TensorProto.FLOAT, [None, None]))
        else:
            nodes.append(helper.make_node("ReduceMax", [f"scores{n}"], [prediction], axes=[1], keepdims=0))
            outputs.append(helper.make_tensor_value_info(prediction, TensorProto.FLOAT, [None]))
    preprocessing = specs.Preprocessing(features)
    matrix = helper.make_tensor_value_info(specs.ONNX_INPUT, TensorProto.FLOAT, [None, preprocessing.width])
    graph = helper.make_graph(nodes, "linear", [matrix], outputs, constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return {
        specs.ONNX_FILE: model.SerializeToString(),
        specs.PREPROCESSING_FILE: msgspec.json.encode(preprocessing),
        specs.MODEL_FILE: msgspec.json.encode(specs.ModelSpec("linear", [each[0] for each in labels], 1000)),
    }


def threshold_files(limit, column="age"):
    """Predicts `is_old`: whether the column is above the limit."""
    label = specs.Output("is_old", "boolean", "classification", ["false", "true"], True)
    return linear_files([number(column)], (label, [[0, 1]], [0, -limit]))


def store(db, name, files, *, approved=True):
    inputs = msgspec.json.decode(files[specs.PREPROCESSING_FILE], type=specs.Preprocessing).inputs
    outputs = msgspec.json.decode(files[specs.MODEL_FILE], type=specs.ModelSpec).outputs
    record = ModelRecord("linear", inputs, outputs, DataRecord(0, None, None, []), 0, {}, {}, {}, False)
    with db.transaction() as tx:
        model = artifacts.add(tx, "model", name, files, record, max_bytes=10**9)
        if approved:
            artifacts.approve(tx, model, "test")
    return model


def predicted_by_package(folder, rows):
    """Run the package's program where Rowmill cannot be imported."""
    blocked = (
        "import runpy, sys; sys.modules['registry'] = sys.modules['sklearn'] = None;"
        " runpy.run_path('predict.py', run_name='__main__')"
    )
    lines = "".join(f"{json.dumps(row)}\n" for row in rows)
    done = subprocess.run([sys.executable, "-c", blocked], cwd=folder, input=lines, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
