"""Predict with the model in this folder. Reads a JSON object for each row from standard input, one on each line."""

import base64
import hashlib
import io
import json
import math
import re
import sys
from collections import Counter
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime

LARGEST = float(np.finfo(np.float32).max)


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def load_session(path):
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])


def read_image(value, size, mode):
    from PIL import Image, ImageOps

    if isinstance(value, str):
        value = bytes.fromhex(value[2:]) if value.startswith("\\x") else base64.b64decode(value)
    with Image.open(io.BytesIO(value), formats=("PNG", "JPEG", "WEBP", "GIF", "BMP")) as image:
        upright = ImageOps.exif_transpose(image).convert(mode)
        return np.asarray(upright.resize((size, size), Image.Resampling.BILINEAR)) / 255


# Each of the following takes an entry of preprocessing.json, and returns the function from a value to its numbers.


def number(feature, _):
    def numbers(value):
        value = math.nan if value is None else float({"true": 1, "false": 0}.get(value, value))
        if math.isnan(value) and not feature["allows_null"]:
            raise ValueError("it is NULL")
        return [((feature["fill"] if math.isnan(value) else value) - feature["offset"]) / feature["scale"]]

    return numbers


def time(feature, files):
    of_seconds = number(feature, files)

    def numbers(value):
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return of_seconds(value)

    return numbers


def category(feature, _):
    positions = {value: position for position, value in enumerate(feature["values"])}

    def numbers(value):
        position = positions.get(None if value is None else as_text(value), -1)
        return [position] if feature["is_ordinal"] else np.arange(len(positions)) == position

    return numbers


def words(feature, _):
    positions = {term: position for position, term in enumerate(feature["terms"])}

    def numbers(value):
        found = [] if value is None else re.findall(r"\b\w\w+\b", as_text(value).lower())
        lengths = range(1, feature["ngrams"] + 1)
        terms = Counter(" ".join(found[at : at + n]) for n in lengths for at in range(len(found) - n + 1))
        weights = np.zeros(len(positions))
        for term in terms.keys() & positions.keys():
            weights[positions[term]] = (1 + math.log(terms[term])) * feature["idf"][positions[term]]
        return weights / (np.linalg.norm(weights) or 1)

    return numbers


def encoded_text(feature, files):
    from tokenizers import Tokenizer, Truncation

    encoder, session = feature["encoder"], load_session(files["encoder"])
    tokenizer, truncation = (
        Tokenizer.from_file(files["tokenizer"]).compile(),
        Truncation(max_length=encoder["max_tokens"]),
    )
    poolings = {
        "cls": lambda tokens: tokens[0],
        "last": lambda tokens: tokens[-1],
        "max": lambda tokens: tokens.max(axis=0),
        "mean": lambda tokens: tokens.mean(axis=0),
        "mean_sqrt": lambda tokens: tokens.sum(axis=0) / math.sqrt(len(tokens)),
    }

    def numbers(value):
        if value is None:
            return np.zeros(encoder["dimensions"])
        text = as_text(value).lower() if encoder["lowercases"] else as_text(value)
        ids = np.array([tokenizer.encode(text, padding=None, truncation=truncation).ids], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        output = session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})[0][0]
        pooled = output if output.ndim == 1 else poolings[encoder["pooling"]](output)
        return pooled / max(np.linalg.norm(pooled), 1e-12) if encoder["normalizes"] else pooled

    return numbers


def pixels(feature, _):
    size, mode = feature["size"], "L" if feature["is_grey"] else "RGB"
    return lambda value: np.zeros(size**2 * len(mode)) if value is None else read_image(value, size, mode).ravel()


def encoded_image(feature, files):
    encoder, session = feature["encoder"], load_session(files["encoder"])

    def numbers(value):
        if value is None:
            return np.zeros(feature["dimensions"])
        image = (read_image(value, encoder["size"], "RGB") - encoder["mean"]) / encoder["std"]
        inputs = {session.get_inputs()[0].name: image.transpose(2, 0, 1)[None].astype(np.float32)}
        output = session.run([encoder["output"] or session.get_outputs()[0].name], inputs)[0][0]
        # A transformer gives a vector for each patch, and a convolutional network a map for each channel.
        return output.mean(axis={2: (0,), 3: (1, 2)}.get(output.ndim, ()))

    return numbers


def vector(feature, _):
    def numbers(value):
        if value is None:
            return np.zeros(feature["dimensions"])
        items = value.strip("[]{}").split(",") if isinstance(value, str) else value
        return np.array(items, np.float64).reshape(feature["dimensions"])

    return numbers


FEATURE_TYPES = {
    each.__name__: each for each in (number, time, category, words, encoded_text, pixels, encoded_image, vector)
}


class Model:
    """The model in a package's folder. Raises ValueError if a file does not match the manifest."""

    def __init__(self, folder=Path(__file__).parent):
        folder = Path(folder)
        for name, expected in json.loads((folder / "manifest.json").read_bytes())["files"].items():
            if name.endswith((".onnx", ".json")):
                with (folder / name).open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != expected["sha256"]:
                        raise ValueError(f"{name} does not match its hash in manifest.json")
        self._spec = json.loads((folder / "model.json").read_bytes())
        self._session = load_session(folder / "model.onnx")
        self._features = []
        for n, feature in enumerate(json.loads((folder / "preprocessing.json").read_bytes())["features"]):
            files = {"encoder": folder / f"encoder_{n}.onnx", "tokenizer": folder / f"tokenizer_{n}.json"}
            self._features.append((feature, FEATURE_TYPES[feature["type"]](feature, files)))

    def features(self, row):
        """Return the graph's input for a row. Raises ValueError if a value is missing or unusable."""
        parts = []
        for feature, numbers in self._features:
            column = feature["column"]
            try:
                if column not in row:
                    raise ValueError("it is missing; give null if it is unknown")
                if row[column] is None and not feature["allows_null"]:
                    raise ValueError("it is NULL")
                parts.append(np.asarray(numbers(row[column]), np.float64))
                if not (abs(parts[-1]) <= LARGEST).all():
                    raise ValueError("it is not finite, or is too large")
            except (ValueError, TypeError, OverflowError, OSError) as error:
                raise ValueError(f"{column} is unusable: {error}") from None
        return np.concatenate(parts).astype(np.float32)

    def predict(self, rows):
        """Yield a dict for each row: `predictions` and `probabilities` by label, or an `error`."""
        rows = iter(rows)
        while batch := list(islice(rows, self._spec["batch_rows"])):
            results, usable = {}, {}
            for position, row in enumerate(batch):
                try:
                    usable[position] = self.features(row)
                except ValueError as error:
                    results[position] = {"error": str(error)}
            if usable:
                results.update(zip(usable, self._run(np.stack(list(usable.values()))), strict=True))
            yield from (results[position] for position in range(len(batch)))

    def _run(self, matrix):
        names = [node.name for node in self._session.get_outputs()]
        outputs = dict(zip(names, self._session.run(None, {"features": matrix}), strict=True))
        for row in range(len(matrix)):
            result = {"predictions": {}, "probabilities": {}}
            for n, output in enumerate(self._spec["outputs"]):
                label, classes, value = output["label"], output["classes"], outputs[f"prediction_{n}"][row].item()
                result["predictions"][label] = classes[value] if classes else value
                if output["has_probabilities"]:
                    probabilities = outputs[f"probabilities_{n}"][row].tolist()
                    result["probabilities"][label] = dict(zip(classes, probabilities, strict=True))
            is_finite = all(np.isfinite(values[row]).all() for values in outputs.values())
            yield result if is_finite else {"error": "its features are too large for the model to compute with"}


if __name__ == "__main__":
    try:
        for answer in Model().predict(json.loads(line) for line in sys.stdin.buffer if line.strip()):
            print(json.dumps(answer))
    except ValueError as failure:
        sys.exit(f"error: {failure}")
