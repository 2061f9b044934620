"""Building a package from a model's files. This needs the extra `ml`, and belongs in a subprocess."""

import runpy
from base64 import b64encode
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from io import BytesIO
from math import isclose
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from registry.errors import RowmillError
from registry.learning import encoder_files, specs
from registry.learning.models import Model
from registry.learning.packaging import demo
from registry.learning.packaging.manifest import DEMO_FILE, MANIFEST_FILE, FileHash, Manifest, SmokeCheck

_FIXED_FILES = Path(__file__).with_name("package-files")
_PROGRAM = "predict.py"
_REQUIREMENTS = {
    specs.EncodedText: "tokenizers>=1",
    specs.Pixels: "pillow",
    specs.EncodedImage: "pillow",
}


def build(model_files: Mapping[str, bytes], manifest: Manifest, include: Collection[str], folder: Path) -> None:
    """Write the package into an empty folder. `include` holds `model`, `demo` or both. Raises RowmillError."""
    # Loading the model also checks that its encoders are the versions that it was trained with.
    model = Model(model_files)
    features = model.preprocessor.spec.features
    runnable = {specs.ONNX_FILE: model_files[specs.ONNX_FILE]} | _encoders(features)
    files = runnable | {name: model_files[name] for name in (specs.MODEL_FILE, specs.PREPROCESSING_FILE)}
    files |= {path.name: path.read_bytes() for path in _FIXED_FILES.iterdir() if path.is_file()}
    needed = {"numpy>=2", "onnxruntime>=1.20", *(_REQUIREMENTS.get(type(feature)) for feature in features)}
    files["requirements.txt"] = "".join(f"{line}\n" for line in sorted(filter(None, needed))).encode()
    _write(folder, files, manifest)
    manifest = structs.replace(manifest, example=_smoke_check(model, folder))

    if "model" not in include:
        for name in files:
            (folder / name).unlink()
        files = {}
    if "demo" in include:
        files[DEMO_FILE] = demo.page({"manifest": manifest, "features": features}, runnable)
    _write(folder, files, manifest)


def _encoders(features: list[specs.Feature]) -> dict[str, bytes]:
    paths = {}
    for position, feature in enumerate(features):
        if isinstance(feature, specs.EncodedText):
            paths[f"encoder_{position}.onnx"] = encoder_files.fetch_weights(feature.encoder)
            paths[f"tokenizer_{position}.json"] = encoder_files.fetch(feature.encoder, encoder_files.TOKENIZER)
        elif isinstance(feature, specs.EncodedImage):
            paths[f"encoder_{position}.onnx"] = Path(feature.encoder.path)
    return {name: path.read_bytes() for name, path in paths.items()}


def _write(folder: Path, files: Mapping[str, bytes], manifest: Manifest) -> None:
    for name, data in files.items():
        (folder / name).write_bytes(data)
    hashes = {name: FileHash(sha256(data).hexdigest(), len(data)) for name, data in sorted(files.items())}
    encoded = msgspec.json.encode(structs.replace(manifest, files=hashes))
    (folder / MANIFEST_FILE).write_bytes(msgspec.json.format(encoded) + b"\n")


def _smoke_check(model: Model, folder: Path) -> SmokeCheck:
    """Predict one row with the package's own program and files, and compare that with Rowmill's prediction."""
    row = {feature.column: _made_up_value(feature) for feature in model.preprocessor.spec.features}
    expected = model.predict_rows([row])
    try:
        (result,) = runpy.run_path(str(folder / _PROGRAM))["Model"](folder).predict([row])
    except MemoryError:
        raise
    except Exception as error:
        # ONNX Runtime's errors have no base class of their own.
        raise RowmillError(f"the smoke check failed: the package cannot run: {error}") from None
    if fault := expected.faults.get(0) or result.get("error"):
        raise RowmillError(f"the smoke check failed: {fault}")
    for label, (value,) in expected.values.items():
        packaged = result["predictions"][label]
        if packaged != value and (isinstance(value, str) or not isclose(packaged, value, rel_tol=1e-4, abs_tol=1e-6)):
            raise RowmillError(f"the smoke check failed: the package predicts {packaged!r} for {label}, not {value!r}")
    return SmokeCheck(row, result["predictions"])


def _made_up_value(feature: specs.Feature) -> Any:
    """Return a usable value. No real row is taken, because the manifest and the page show it."""
    match feature:
        case specs.Time():
            return datetime.fromtimestamp(round(feature.fill), UTC).replace(tzinfo=None).isoformat()
        case specs.Number():
            return float(f"{feature.fill:.6g}")
        case specs.Category():
            return next((value for value in feature.values if value is not None), "")
        case specs.Words():
            # The terms that the most rows had.
            return " ".join(term for _, term in sorted(zip(feature.idf, feature.terms, strict=True))[:3])
        case specs.EncodedText():
            return "This is an example."
        case specs.Vector():
            return [0] * feature.dimensions
        case specs.Pixels() | specs.EncodedImage():
            from PIL import Image

            Image.linear_gradient("L").resize((8, 8)).save(file := BytesIO(), "PNG")
            return b64encode(file.getvalue()).decode()
