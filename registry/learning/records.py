"""The records of artifacts, which say how each was made. They are stored, so a new field needs a default."""

from typing import Any

from msgspec import Struct

from registry.learning.metrics import Interval, LabelScore
from registry.learning.specs import InputKind, Output, Task

EVALUATION_FILE = "evaluation.json"


class DataRecord(Struct, frozen=True):
    """The rows that an artifact was made from."""

    rows: int
    # The partition of the step's input, or None for all of its rows.
    partition: str | None
    digest: str | None
    # The tables that the rows came from.
    tables: list[str]


class PreprocessingRecord(Struct, frozen=True):
    inputs: dict[str, InputKind]
    width: int
    data: DataRecord
    settings: dict[str, Any]
    libraries: dict[str, str]


class ModelRecord(Struct, frozen=True):
    algorithm: str
    inputs: dict[str, InputKind]
    outputs: list[Output]
    data: DataRecord
    seed: int
    settings: dict[str, Any]
    libraries: dict[str, str]
    # Measured on held-out rows, if the step's input had any.
    metrics: dict[str, float]
    # Whether the model holds the features of training rows, as nearest neighbours and kernel SVMs do.
    holds_rows: bool
    # The version that `fine_tune` continued.
    continues: str | None = None


class Confusion(Struct, frozen=True):
    truth: str
    predicted: str
    rows: int


class OutputScores(Struct, frozen=True):
    """How well one label was predicted. A metric that is undefined for these rows is left out."""

    label: str
    task: Task
    rows: int
    metrics: dict[str, float]
    accuracy_interval: Interval | None = None
    classes: list[LabelScore] = []
    confusions: list[Confusion] = []


class EvaluationRecord(Struct, frozen=True):
    """Also the contents of an evaluation's one file."""

    model: str
    data: DataRecord
    # The rows that got no prediction, because a feature was unusable.
    unusable_rows: int
    # By the names that a quality gate's conditions use.
    metrics: dict[str, float]
    outputs: list[OutputScores]
