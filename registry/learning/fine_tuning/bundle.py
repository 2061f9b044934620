"""Writing a fine-tuning bundle: conversations as JSON Lines, the script that trains on them, and its settings."""

import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

PARTITIONS = ("train", "validation", "test")

_FIXED_FILES = Path(__file__).with_name("bundle-files")


class Example(NamedTuple):
    """A request in chat form, and the answer to learn."""

    messages: list[dict[str, Any]]
    answer: str
    # One of `PARTITIONS`, if a split has decided that.
    partition: str | None = None


class LoraSettings(Struct, frozen=True):
    """What the script reads from config.json."""

    base_model: str
    rank: int
    epochs: int
    learning_rate: float
    batch_size: int
    max_tokens: int
    seed: int


def write(folder: Path, examples: Iterable[Example], settings: LoraSettings, validation: float) -> Counter[str]:
    """Write the bundle's files, and return the number of examples in each partition."""
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.jsonl").open("wb")) for name in PARTITIONS}
        for example in examples:
            partition = example.partition or _partition_of(example, settings.seed, validation)
            conversation = [*example.messages, {"role": "assistant", "content": example.answer}]
            files[partition].write(msgspec.json.encode({"messages": conversation}) + b"\n")
            counts[partition] += 1
    # The script is the same for every bundle, so no declaration or row can put code into it.
    (folder / "config.json").write_bytes(msgspec.json.format(msgspec.json.encode(settings)) + b"\n")
    for file in filter(Path.is_file, _FIXED_FILES.iterdir()):
        shutil.copyfile(file, folder / file.name)
    return counts


def _partition_of(example: Example, seed: int, validation: float) -> str:
    """Decide by the request's hash, so that equal requests stay together and new rows move no old example."""
    digest = sha256(msgspec.json.encode([seed, example.messages])).digest()
    return "validation" if int.from_bytes(digest[:8]) < validation * 2**64 else "train"
