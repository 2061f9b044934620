"""What a worker asks of the subprocess that trains and runs models, and what it gets back.

Rows and artifacts travel as files in a folder. This module needs no library of the extra `ml`.
"""

from typing import Literal

from msgspec import Struct

from registry.learning.packaging.manifest import Manifest
from registry.learning.records import OutputScores
from registry.learning.specs import InputKind, PinnedImageEncoder, Task

# The folders that hold the files of the artifact that a task takes, and of the one that it makes.
GIVEN, MADE = "given", "made"
# The columns that a task adds to its rows, in COPY's text format. Each line starts with the row's number, from 1.
ADDED_COLUMNS = "added.copy"


class Limits(Struct, frozen=True):
    memory_bytes: int
    artifact_bytes: int
    threads: int
    niceness: int = 0


class RowFiles(Struct, frozen=True):
    """Rows in two files, in the same order: `PATH.numbers` in COPY's binary format, and `PATH.texts` as JSON arrays."""

    path: str
    rows: int
    numbers: list[str]
    texts: list[str]


class FeatureChoice(Struct, frozen=True):
    """How a column is to become numbers. Whatever is None follows from the training rows."""

    column: str
    # None for a column of text, which may turn out to hold categories.
    kind: InputKind | None = None
    impute: Literal["median", "mean", "zero", "none"] | None = None
    scale: Literal["standard", "minmax", "none"] | None = None
    encode: Literal["one_hot", "ordinal"] | None = None
    max_words: int | None = None
    ngrams: int | None = None
    size: int | None = None
    text_encoder: str | None = None
    image_encoder: PinnedImageEncoder | None = None


class Label(Struct, frozen=True):
    column: str
    type: str
    # None for a column of integers, which may hold classes or amounts.
    task: Task | None
    is_numeric: bool = False


class Method(Struct, frozen=True):
    """An algorithm with its settings. Whatever is None has the algorithm's default."""

    algorithm: str
    seed: int = 0
    c: float | None = None
    kernel: str | None = None
    trees: int | None = None
    max_depth: int | None = None
    min_leaf_rows: int | None = None
    neighbours: int | None = None
    layers: list[int] | None = None
    activation: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    balance: bool = False


class FitPreprocessing(Struct, frozen=True, tag=True):
    rows: RowFiles
    features: list[FeatureChoice]


class ApplyPreprocessing(Struct, frozen=True, tag=True):
    rows: RowFiles


class Train(Struct, frozen=True, tag=True):
    rows: RowFiles
    held_out: RowFiles | None
    # Empty if fitted preprocessing is given.
    features: list[FeatureChoice]
    labels: list[Label]
    method: Method


class FineTune(Struct, frozen=True, tag=True):
    rows: RowFiles
    held_out: RowFiles | None
    method: Method


class Evaluate(Struct, frozen=True, tag=True):
    rows: RowFiles


class Predict(Struct, frozen=True, tag=True):
    rows: RowFiles
    fails_on_unusable: bool


class BuildPackage(Struct, frozen=True, tag=True):
    manifest: Manifest
    include: list[str]


LearningTask = FitPreprocessing | ApplyPreprocessing | Train | FineTune | Evaluate | Predict | BuildPackage


class Assignment(Struct, frozen=True):
    """What the subprocess knows when it starts. The task follows as the body of its call."""

    folder: str
    limits: Limits
    # Whether the task will need scikit-learn.
    trains: bool


class Progress(Struct, frozen=True):
    text: str
    # Whether the text belongs in the log. Otherwise it is shown only until the next one.
    is_logged: bool


class Result(Struct):
    rows: int = 0
    unusable_rows: int = 0
    warnings: list[str] = []
    scores: list[OutputScores] = []
    holds_rows: bool = False
    # The type of each column in ADDED_COLUMNS.
    added_columns: dict[str, str] = {}
    libraries: dict[str, str] = {}


def memory_refusal(needed: int | None, limit: int) -> str:
    amount = f"at least {needed:,} bytes of memory" if needed else "more memory"
    return (
        f"it needs {amount}, and the setting max_training_bytes is {limit:,};"
        " use fewer rows or features, or raise that setting"
    )
