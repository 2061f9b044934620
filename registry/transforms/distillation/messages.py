"""What workers and the subprocesses of distillation say to each other. This needs no library of the extra `ml`."""

from msgspec import Struct

from registry.learning.distillation.shapes import Answer, Example, LoadState, PoolRow, Task

TRAINING_HANDLER = "registry.transforms.distillation.handlers:TrainingHandler"


class ServingOptions(Struct, frozen=True):
    database_url: str
    # Each pipeline has a subprocess of its own.
    pipeline_id: int


class Predict(Struct, frozen=True):
    student_id: int
    # After a failover, an id may be given to another student.
    digest: str
    texts: list[str]


class Predicted(Struct, frozen=True):
    seconds: float
    # The answer and the confidence for each text. None if the student has been replaced or erased.
    answers: list[tuple[Answer, float]] | None


class TrainingOptions(Struct, frozen=True):
    threads: int
    niceness: int


class EncodePool(Struct, frozen=True, tag=True):
    task: Task
    texts: list[str]


class NextRound(Struct, frozen=True, tag=True):
    task: Task
    pool: list[PoolRow]
    state: LoadState | None
    vectors: bytes
    examples: list[Example]
    outside_rows: int


class Retrain(Struct, frozen=True, tag=True):
    task: Task
    examples: list[Example]
    sample: list[Example]
    recent: int


class ForecastShares(Struct, frozen=True, tag=True):
    task: Task
    examples: list[Example]
    table_rows: int
    tolerances: list[float]


TrainingWork = EncodePool | NextRound | Retrain | ForecastShares
