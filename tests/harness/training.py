"""Data sets, steps and small models for the tests of training."""

from io import BytesIO

import numpy as np

from tests.harness.flows import step

CUSTOMERS = """
CREATE TABLE @customers (id int PRIMARY KEY, age int, plan text, notes text, churned boolean);
INSERT INTO @customers
SELECT n, 20 + n * 7 % 50, (ARRAY['free', 'pro', 'team'])[1 + n % 3],
       CASE WHEN n % 4 = 0 THEN 'wants to cancel soon' ELSE 'is happy with it' END || ' case ' || n, n % 4 = 0
FROM generate_series(1, 200) n
"""
READ = {"name": "rows", "type": "read", "table": "@customers"}
SPLIT = {"name": "parts", "type": "split", "input": "rows", "seed": 7}
TRAIN = {
    "name": "fit",
    "type": "train",
    "input": "parts",
    "label": "churned",
    "algorithm": "logistic_regression",
    "save_as": "@churn",
}
SCORE = {"name": "score", "type": "evaluate", "input": "parts", "model": "fit"}
GATE = {"name": "good", "type": "quality_gate", "evaluation": "score", "conditions": ["accuracy >= 0.5"]}


def keep(source, table="@kept", key="id"):
    return {"name": "keep", "type": "upsert", "input": source, "table": table, "key": key}


def log_of(run, name):
    return "\n".join(step(run, name).log)


def load(job, table, features, labels, label_type):
    """Create a table with the columns id, x0, x1 and so on, and label."""
    names = [f"x{n}" for n in range(features.shape[1])]
    job.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, {' float8, '.join(names)} float8, label {label_type})")
    with job.site.connect() as connection, connection.cursor().copy(job.fill(f"COPY {table} FROM STDIN")) as copy:
        for number, (row, label) in enumerate(zip(features.tolist(), labels.tolist(), strict=True)):
            copy.write_row([number, *row, label])


def png(pixels):
    from PIL import Image

    Image.fromarray(np.asarray(pixels, np.uint8)).save(file := BytesIO(), "PNG")
    return file.getvalue()


def colour_encoder(path):
    """Write an image encoder whose vector is the mean of each channel."""
    from onnx import TensorProto, helper, save

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 8, 8])
    means = helper.make_tensor_value_info("means", TensorProto.FLOAT, [1, 3, 1, 1])
    graph = helper.make_graph(
        [helper.make_node("GlobalAveragePool", ["image"], ["means"])], "colours", [image], [means]
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path
