"""Embeddings by a real ONNX model, which is downloaded from the Hugging Face hub."""

import json
import shutil
import sys

import pytest

from registry.errors import RowmillError
from registry.learning import encoder_files
from tests.harness.embeddings import document

pytestmark = pytest.mark.system

MODEL = "Xenova/all-MiniLM-L6-v2"
# The first numbers that sentence-transformers gives for this text with sentence-transformers/all-MiniLM-L6-v2.
TEXT, REFERENCE = "How do I locate my card?", [-0.01017, 0.01883, -0.05755, 0.0161, 0.02398, 0.02335]


def test_a_local_model_gives_the_reference_vectors_and_cuts_no_text(fleet):
    pipe = fleet.embeddings(provider="local", model=MODEL)
    for id_, body in enumerate([TEXT, "The application crashes at startup.", document(range(8))], 1):
        pipe.put(id_, body)
    pipe.apply()
    pipe.wait(170)
    assert pipe.value("SELECT (embedding::real[])[:6] FROM {target} WHERE id = 1") == pytest.approx(REFERENCE, abs=1e-4)
    assert [match.key for match in pipe.search("the program fails when I open it")] == [2, 1]
    (letter,) = pipe.letters
    assert "takes 256; add split" in letter.error

    pipe.edit(transform={"split": {"max_characters": 2000}}).apply()
    pipe.backfill()
    passages = [text for (id_, _), text in sorted(pipe.wait().written.items()) if id_ == 3]
    assert (len(passages) > 1, "\n\n".join(passages)) == (True, document(range(8)))
    assert (pipe.letters, pipe.status.spend_today.usd) == ([], 0)


def test_a_model_in_a_folder_is_not_mixed_with_a_changed_one(fleet, tmp_path):
    pinned = encoder_files.pin(f"{MODEL}:quantized")
    for name in "config.json", "tokenizer.json":
        shutil.copy(encoder_files.fetch(pinned, name), tmp_path / name)
    weights = shutil.copy(encoder_files.fetch_weights(pinned), tmp_path / "model.onnx")
    pipe = fleet.embeddings(3, provider="local", model=str(tmp_path))
    pipe.apply(enable=False)
    weights.rename(tmp_path / "moved")
    weights.write_bytes(b"another model")
    with pytest.raises(RowmillError, match="has changed; put it back"):
        pipe.run()
    (tmp_path / "moved").rename(weights)
    assert (len(pipe.wait_until_resumed().written), pipe.letters) == (3, [])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ({"model": "local/minilm"}, "is neither a folder nor a hub name"),
        ({"model": f"local/{MODEL}:none"}, "has no onnx/model_none.onnx"),
        ({"model": f"local/{MODEL}", "dimensions": 100}, "gives vectors of 384 dimensions"),
    ],
)
def test_an_unusable_model_is_refused(fleet, transform, message):
    with pytest.raises(RowmillError, match=message):
        fleet.embeddings(transform=transform).apply()


def test_a_hub_that_fails_or_lacks_the_model_is_named(fleet, tmp_path):
    path = tmp_path / "pipeline.json"
    path.write_text(json.dumps(fleet.embeddings(provider="local", model="owner/model").declaration))
    # The simulator answers 404 to any path that it does not serve.
    for variables, message in (
        ({"HF_ENDPOINT": fleet.sim.url}, "has no model"),
        ({"HF_HUB_OFFLINE": "1"}, "cannot download"),
    ):
        refused = fleet.cli("apply", path, code=1, env=variables | {"HF_HOME": str(tmp_path), "HF_TOKEN": ""})
        assert f"{message} owner/model" in refused.stderr


def test_the_missing_extra_is_named(fleet, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(RowmillError, match=r"a local model needs the extra ml; install it with pip install"):
        fleet.embeddings(provider="local", model=MODEL).apply()
