import json

import numpy as np
import pytest

from registry.errors import RowmillError
from registry.learning import encoder_files
from registry.learning.encoders import pool


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [("mean", [2, 3]), ("cls", [1, 4]), ("last", [3, 2]), ("max", [3, 4]), ("mean_sqrt", [4 / 2**0.5, 6 / 2**0.5])],
)
def test_pooling_ignores_the_padding(pooling, expected):
    tokens, mask = np.array([[[1, 4], [3, 2], [9, 9]]], np.float32), np.array([[True, True, False]])
    assert pool(tokens, mask, pooling)[0].tolist() == pytest.approx(expected)


def test_a_folder_gives_its_own_pooling_normalisation_and_length(write, tmp_path):
    def describe(*layers):
        write("modules.json", json.dumps([{"type": f"models.{name}", "path": name} for name in layers]))
        return encoder_files.pin(str(tmp_path))

    for name in "model.onnx", "tokenizer.json":
        write(name, "{}")
    write("config.json", '{"hidden_size": 32}')
    write("sentence_bert_config.json", '{"max_seq_length": 77}')
    write("Pooling/config.json", '{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}')
    pinned = describe("Transformer", "Pooling")
    assert (pinned.pooling, pinned.normalizes, pinned.max_tokens, pinned.dimensions) == ("cls", False, 77, 32)
    assert describe("Transformer", "Pooling", "Normalize").normalizes
    with pytest.raises(RowmillError, match="has a Dense layer"):
        describe("Transformer", "Pooling", "Dense")
