"""A package predicts what Rowmill does: through its own program, and through its page in a real browser."""

import random
from base64 import b64decode, b64encode
from hashlib import sha256
from io import BytesIO
from typing import get_args

import msgspec
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from registry.declarations.training import ALGORITHMS
from registry.learning import encoder_files, specs, training
from registry.learning.models import Model
from registry.learning.packaging import building
from registry.learning.packaging.manifest import Manifest
from registry.learning.reporting import Reporter
from registry.learning.tasks import Label, Limits, Method
from tests.harness import models
from tests.system.programs import debian

pytestmark = pytest.mark.system

HOSTILE = '</script><!--<script><img src=x onerror="document.title=1"> $script {{x}} \u2028'
WORDS = ["card", "größe", "__proto__", "constructor", "日本語", "x2", "İstanbul", "ΟΔΟΣ"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=debian("chromium"))
        yield launched
        launched.close()


@pytest.fixture
def open_demo(browser):
    page, faults = browser.new_context(offline=True).new_page(), []
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(("file:", "blob:")) or faults.append(sent.url))

    def open_(folder):
        page.goto((folder / "demo.html").as_uri())
        page.locator("#form:visible, .failed").wait_for()
        assert page.locator("#status").text_content() == ""
        return page

    yield open_
    page.context.close()
    assert faults == []


def packaged(folder, files, name="demo@1"):
    inputs = msgspec.json.decode(files[specs.PREPROCESSING_FILE], type=specs.Preprocessing).inputs
    outputs = msgspec.json.decode(files[specs.MODEL_FILE], type=specs.ModelSpec).outputs
    folder.mkdir(exist_ok=True)
    building.build(
        files, Manifest(name, "", "linear", inputs, outputs, {HOSTILE: 0.5}, {}, False), ["model", "demo"], folder
    )
    return folder


def in_browser(page, row, kinds):
    for position, (column, kind) in enumerate(kinds.items()):
        control, value = page.locator("#fields label > *").nth(position), row[column]
        if kind == "category":
            options = control.locator("option").all_text_contents()
            shown = "(empty)" if value is None else value
            control.select_option(index=options.index(shown) if shown in options else len(options) - 1)
        elif kind == "image":
            control.set_input_files(
                [{"name": "a.png", "mimeType": "image/png", "buffer": b64decode(value)}] if value else []
            )
        else:
            control.fill("" if value is None else str(value))
    page.get_by_role("button", name="Predict").click()
    page.locator("output, .failed").first.wait_for()
    return page.locator("output").all_text_contents()


def assert_all_agree(folder, page, files, rows, tolerance=1e-4):
    model = Model(files)
    for row, result in zip(rows, models.predicted_by_package(folder, rows), strict=True):
        expected = {label: value for label, (value,) in model.predict_rows([row]).values.items()}
        assert result["predictions"] == pytest.approx(expected, abs=1e-4)
        shown = zip(expected.items(), in_browser(page, row, model.inputs), strict=True)
        assert {label: type(value)(text) for (label, value), text in shown} == pytest.approx(expected, abs=tolerance)


def random_model(features, classes=("a", "b", "c")):
    """The regression's result depends on every number of every feature."""
    generator, width = np.random.default_rng(1), specs.Preprocessing(features).width
    return models.linear_files(
        features,
        (
            specs.Output(HOSTILE, "text", "classification", list(classes), True),
            generator.normal(size=(width, 3)),
            [0] * 3,
        ),
        (specs.Output("sum", "real", "regression", [], False), generator.normal(size=(width, 1)), [0]),
    )


def image(chance):
    """No image is tall, because Pillow may resize those by columns first, which changes values by 1/255."""
    size = sorted([chance.randint(3, 90), chance.randint(3, 90)], reverse=True)
    Image.frombytes("RGB", size, chance.randbytes(3 * size[0] * size[1])).save(file := BytesIO(), "PNG")
    return b64encode(file.getvalue()).decode()


def image_encoder(path):
    weights = numpy_helper.from_array(np.random.default_rng(2).normal(size=(4, 3, 3, 3)).astype(np.float32), "weights")
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, None, None]) for name in ("in", "out")]
    graph = helper.make_graph(
        [helper.make_node("Conv", ["in", "weights"], ["out"])], "g", ends[:1], ends[1:], [weights]
    )
    path.write_bytes(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )
    digest = sha256(path.read_bytes()).hexdigest()
    return specs.PinnedImageEncoder("tiny", str(path), digest, 12, (0.4, 0.5, 0.6), (0.2, 0.3, 0.4), None)


def test_every_type_of_feature_agrees_and_users_text_stays_text(tmp_path, open_demo):
    terms = [word.lower() for word in WORDS] + ["card card", "stanbul"]
    features = [
        specs.Number(HOSTILE, True, 3, 1, 2),
        specs.Time("when", True, 1.7e9, 1.7e9, 1e7),
        specs.Category("plan", True, [HOSTILE, "pro", None], False),
        specs.Category("__proto__", True, ["low", "high"], True),
        specs.Words("notes", True, terms, [1 + n / 7 for n in range(len(terms))], 2),
        specs.Pixels("grey", True, 5, True),
        specs.Pixels("colour", True, 8, False),
        specs.EncodedImage("photo", True, image_encoder(tmp_path / "encoder.onnx"), 4),
        specs.Vector("vector", True, 2),
    ]
    files, chance = random_model(features, [f"{HOSTILE}{n}" for n in range(3)]), random.Random(3)
    rows = [
        {
            HOSTILE: chance.uniform(-5, 5),
            "when": f"2024-0{chance.randint(1, 9)}-11T08:30:15",
            "plan": chance.choice([HOSTILE, "pro", "unseen"]),
            "__proto__": chance.choice(["low", "high", "unseen"]),
            "notes": ", ".join(chance.choices([*WORDS, "card card", "a"], k=9)),
            "vector": [chance.random(), -1.5],
        }
        | {name: image(chance) for name in ("grey", "colour", "photo")}
        for _ in range(5)
    ]
    folder = packaged(tmp_path / "package", files)
    page = open_demo(folder)
    assert_all_agree(folder, page, files, [dict.fromkeys(rows[0]), *rows])
    assert (page.title(), page.locator("img").count(), page.locator("h2").first.text_content()) == (
        "demo@1",
        0,
        HOSTILE,
    )

    assert in_browser(page, rows[0] | {"vector": [1]}, Model(files).inputs) == []
    expect(page.get_by_role("status")).to_have_text("vector has 1 numbers instead of 2")


def test_a_text_encoder_runs_in_the_page(tmp_path, open_demo):
    files = random_model([specs.EncodedText("body", True, encoder_files.pin("Xenova/all-MiniLM-L6-v2:quantized"))])
    rows = [{"body": text} for text in ("My card hasn't arrived, Zoë!", "a long text 日本 " * 200, None)]
    folder = packaged(tmp_path, files)
    # A quantized model rounds differently on each kind of processor.
    assert_all_agree(folder, open_demo(folder), files, rows, tolerance=0.15)


# skl2onnx reads attributes that scikit-learn has deprecated.
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_runs_in_the_page(tmp_path, open_demo, algorithm):
    chance = random.Random(5)
    rows = [{"x": chance.uniform(-2, 2), "y": chance.uniform(-2, 2)} for _ in range(80)]
    columns = {name: [row[name] for row in rows] for name in "xy"}
    columns["classification"] = [str(round(abs(row["x"] + row["y"] / 2))) for row in rows]
    columns["regression"] = [row["x"] - row["y"] ** 2 for row in rows]
    labels = [Label(task, "text", task) for task in get_args(specs.Task) if ALGORITHMS[algorithm].task in (None, task)]
    preprocessing = specs.Preprocessing([models.number("x"), models.number("y")])
    limits, reporter = Limits(2 * 10**9, 10**8, 1), Reporter(lambda _: None)
    files = training.train(columns, preprocessing, labels, Method(algorithm), limits, reporter).files
    folder = packaged(tmp_path, files)
    assert_all_agree(folder, open_demo(folder), files, rows[:3])
