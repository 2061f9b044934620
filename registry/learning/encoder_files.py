"""Finding an encoder's files on the Hugging Face hub or in a folder, and pinning their version.

A name is `OWNER/MODEL` or a folder's path. `:VARIANT` after it chooses `model_VARIANT.onnx`, and `@REVISION` after a
hub name chooses a branch, tag or commit. Pooling and normalisation are read from the files of sentence-transformers.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from registry.errors import NotFound, RowmillError, Unreachable
from registry.learning.extra import require_ml
from registry.plans.encoders import PinnedEncoder, Pooling

TOKENIZER = "tokenizer.json"

_HUB_NAME = re.compile(r"([\w.-]+/[\w.-]+)(?:@([\w./-]+))?")
_HUB_SECONDS = 20
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "last",
    "mean_sqrt_len_tokens": "mean_sqrt",
}
_DEFAULT_MAX_TOKENS = 512


def require_libraries() -> None:
    require_ml("a local model", "huggingface_hub", "numpy", "onnxruntime", "tokenizers")


def pin(name: str) -> PinnedEncoder:
    """Record the current version of an encoder. Only its small files are downloaded. Raises RowmillError."""
    require_libraries()
    name, variant = _without_variant(name)
    if is_folder(name):
        files: _Files = _Folder(Path(name).expanduser().absolute())
    elif hub_name := _HUB_NAME.fullmatch(name):
        files = _repository(hub_name[1], hub_name[2])
    else:
        raise NotFound(f"{name!r} is neither a folder nor a hub name such as Xenova/all-MiniLM-L6-v2")
    weights = _weights_of(files, variant)
    if not files.has(TOKENIZER):
        raise RowmillError(f"{files.source} has no {TOKENIZER}")
    try:
        return _described(files, weights)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise RowmillError(f"the configuration of {files.source} cannot be read: {error!r}") from None


def is_folder(name: str) -> bool:
    return name.startswith(("/", ".", "~")) or Path(_without_variant(name)[0]).is_dir()


def fetch(encoder: PinnedEncoder, file: str) -> Path:
    """Return the path of a file of the pinned version, downloading it if needed. Raises RowmillError."""
    require_libraries()
    if not encoder.is_folder:
        return _download(encoder.source, encoder.revision, file)
    if _Folder(Path(encoder.source)).revision(encoder.weights) != encoder.revision:
        raise RowmillError(f"the model in {encoder.source} has changed; put it back, and give a new model a new folder")
    return Path(encoder.source, file)


def fetch_weights(encoder: PinnedEncoder) -> Path:
    """Like `fetch`, for the ONNX file. A model above 2 GB keeps its tensors in a second file."""
    path = fetch(encoder, encoder.weights)
    second = f"{encoder.weights}_data"
    if not encoder.is_folder and second.rpartition("/")[2].encode() in _start_of(path):
        fetch(encoder, second)
    return path


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16 << 20)


def _without_variant(name: str) -> tuple[str, str | None]:
    with_variant = re.fullmatch(r"(.+):(\w+)", name)
    return (with_variant[1], with_variant[2]) if with_variant else (name, None)


class _Folder:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise NotFound(f"there is no folder {path} on this machine")
        self.source, self._path = str(path), path

    def has(self, file: str) -> bool:
        return (self._path / file).is_file()

    def path(self, file: str) -> Path:
        return self._path / file

    def revision(self, weights: str) -> str:
        try:
            stats = {path: path.stat() for path in map(self.path, (weights, TOKENIZER))}
            digests = [_digest(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()]
        except OSError as error:
            raise RowmillError(f"cannot read {error.filename}: {error.strerror}") from None
        return hashlib.sha256(b"".join(digests)).hexdigest()[:40]


@cache
def _digest(path: Path, _size: int, _modified: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


class _Repository:
    def __init__(self, source: str, commit: str, names: set[str]) -> None:
        self.source, self._commit, self._names = source, commit, names

    def has(self, file: str) -> bool:
        return file in self._names

    def path(self, file: str) -> Path:
        return _download(self.source, self._commit, file)

    def revision(self, weights: str) -> str:
        return self._commit


_Files = _Folder | _Repository


def _repository(source: str, revision: str | None) -> _Repository:
    """Ask the hub for a repository's commit and files. If it does not answer, use what was downloaded before."""
    import huggingface_hub

    try:
        with _hub_errors(source):
            info = huggingface_hub.model_info(source, revision=revision, timeout=_HUB_SECONDS)
    except Unreachable:
        config = huggingface_hub.try_to_load_from_cache(source, "config.json", revision=revision)
        if not isinstance(config, str):
            raise
        snapshot = Path(config).parent
        return _Repository(source, snapshot.name, {str(path.relative_to(snapshot)) for path in snapshot.rglob("*")})
    repository = _Repository(source, info.sha or "", {file.rfilename for file in info.siblings or ()})
    if repository.has("config.json"):
        # Only a download by a branch's name leaves the record by which the cache is found without the hub.
        _download(source, revision, "config.json")
    return repository


def _download(source: str, revision: str | None, file: str) -> Path:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    with _hub_errors(source):
        return Path(huggingface_hub.hf_hub_download(source, file, revision=revision))


@contextmanager
def _hub_errors(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The hub's client raises the errors of its HTTP library, of the file system, and its own.
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, ValueError):
            raise NotFound(
                f"the Hugging Face hub has no model {source} that may be downloaded here;"
                " check the name and the revision, and set HF_TOKEN for a private model"
            ) from None
        reason = f"HTTP {status}" if status else type(cause).__name__
        raise Unreachable(
            f"cannot download {source} from the Hugging Face hub ({reason});"
            " check the network, or name a folder that holds the model"
        ) from None


def _weights_of(files: _Files, variant: str | None) -> str:
    name = f"model_{variant}.onnx" if variant else "model.onnx"
    for path in f"onnx/{name}", name:
        if files.has(path):
            return path
    raise RowmillError(f"{files.source} has no onnx/{name}; name an ONNX build, such as Xenova/all-MiniLM-L6-v2")


def _json(files: _Files, file: str) -> Any:
    return json.loads(files.path(file).read_bytes()) if files.has(file) else {}


def _original(files: _Files, config: dict[str, Any]) -> _Files:
    """Return the files that say how the model pools. An ONNX conversion leaves them in the repository it came from."""
    origin = config.get("_name_or_path", "")
    if isinstance(files, _Repository) and not files.has("modules.json") and _HUB_NAME.fullmatch(origin):
        with suppress(NotFound):
            return _repository(origin, None)
    return files


def _described(files: _Files, weights: str) -> PinnedEncoder:
    config = _json(files, "config.json")
    original = _original(files, config)
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in _json(original, "modules.json")}
    if unknown := sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise RowmillError(f"{files.source} has a {unknown[0]} layer after its transformer, which Rowmill cannot run")
    sentences = _json(original, "sentence_bert_config.json")
    longest = min(
        config.get("max_position_embeddings", _DEFAULT_MAX_TOKENS),
        _json(files, "tokenizer_config.json").get("model_max_length", _DEFAULT_MAX_TOKENS),
    )
    return PinnedEncoder(
        source=files.source,
        revision=files.revision(weights),
        weights=weights,
        dimensions=int(config.get("hidden_size") or config.get("dim") or config["d_model"]),
        max_tokens=int(sentences.get("max_seq_length") or longest),
        pooling=_pooling(_json(original, f"{modules['Pooling']}/config.json")) if "Pooling" in modules else "mean",
        normalizes="Normalize" in modules or not modules,
        lowercases=bool(sentences.get("do_lower_case")),
    )


def _pooling(config: dict[str, Any]) -> Pooling:
    flags = [name.removeprefix("pooling_mode_") for name, on in config.items() if "pooling_mode_" in name and on]
    (mode,) = flags or [config["pooling_mode"]]
    return _POOLINGS[mode]
