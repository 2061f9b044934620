"""A predict pipeline with one worker, beside a bare onnxruntime loop on the same cores.

The bare loop has its rows in memory and writes nothing. With a sentence encoder the model takes most of the time, and
the target is for that case. With 20 numbers it takes next to none, so that case shows the fleet's own cost for a row.
"""

import time

import numpy as np
import onnxruntime

from bench import local_embeddings
from bench.meters import CpuMeter
from bench.stage import Stopwatch, require
from registry.learning import encoder_files, specs
from tests.harness import models

REPEATS = 3
ROWS, QUICK_ROWS = 3000, 500
# The case with numbers has this many times the rows.
MORE_ROWS = 20
NUMBERS, CLASSES = 20, 10

_RATE, _CPU = "rows/s", "CPU ms/row"


def run(stage, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    texts = local_embeddings.made_up_texts(rows)
    of_text = _model([specs.EncodedText("body", False, encoder_files.pin(local_embeddings.MODEL))])
    of_numbers = _model([models.number(f"x{n}") for n in range(NUMBERS)])
    numbers = ", ".join(f"random() AS x{n}" for n in range(NUMBERS))
    for _ in range(repeats):
        report.add("text, bare", local_embeddings.bare(texts, _classifier(of_text)))
        report.add("text, rowmill", _in_the_fleet(stage, of_text, "(%s::text[])[id] AS body", rows, texts))
        report.add("numbers, bare", _bare(of_numbers, rows * MORE_ROWS))
        report.add("numbers, rowmill", _in_the_fleet(stage, of_numbers, numbers, rows * MORE_ROWS))
    report.claim(f"{_RATE}: rowmill / bare, text", report.ratios("text, rowmill", "text, bare", _RATE), at_least=0.8)


def _model(features):
    label = specs.Output("label", "integer", "classification", [str(n) for n in range(CLASSES)], True)
    weights = np.random.default_rng(0).normal(size=(specs.Preprocessing(features).width, CLASSES))
    return models.linear_files(features, (label, weights, [0] * CLASSES))


def _classifier(files):
    session = onnxruntime.InferenceSession(files[specs.ONNX_FILE])
    return lambda matrix: session.run(None, {specs.ONNX_INPUT: matrix})


def _bare(files, rows):
    classify, matrix = _classifier(files), np.random.default_rng(1).random((rows, NUMBERS), np.float32)
    began = time.process_time()
    with Stopwatch() as watch:
        for at in range(0, rows, 1000):
            classify(matrix[at : at + 1000])
    return {_RATE: rows / watch.seconds, _CPU: 1000 * (time.process_time() - began) / rows}


def _in_the_fleet(stage, files, columns, rows, *values):
    """A first row loads the model before the clock starts."""
    with stage.site() as site:
        pipe = site.pipe(columns=None)
        pipe.sql(f"CREATE TABLE made AS SELECT id, {columns} FROM generate_series(1, {rows}) id", *values)
        pipe.sql("CREATE TABLE {source} AS SELECT * FROM made WHERE id = 1; ALTER TABLE {source} ADD PRIMARY KEY (id)")
        models.store(site.db, "measured", files)
        pipe.declaration["transform"] = {"type": "predict", "model": "measured", "outputs": [{"column": "label"}]}
        processes = site.start()
        pipe.run()
        stage.settle()
        meter = CpuMeter(all=[stage.postgres.pid, stage.redis.pid, *(process.pid for process in processes)])
        with Stopwatch() as watch:
            pipe.sql("INSERT INTO {source} SELECT * FROM made WHERE id > 1")
            pipe.wait(3600)
        cpu = meter.read()["all"]
        require(pipe.value("SELECT count(label) FROM {target}") == rows, "rows have no prediction")
    return {_RATE: (rows - 1) / watch.seconds, _CPU: 1000 * cpu / (rows - 1)}
