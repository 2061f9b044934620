"""What the subprocesses of distillation run. They import the numerical libraries once their threads are limited."""

import time
from typing import TYPE_CHECKING

import msgspec

from registry.db.database import Database
from registry.db.retries import through_outage
from registry.errors import RowmillError
from registry.learning import artifacts
from registry.learning.extra import require_distillation_libraries
from registry.learning.task_handler import limit_process
from registry.settings.model import Settings
from registry.subprocesses.host import Refusal
from registry.transforms.distillation.messages import (
    EncodePool,
    ForecastShares,
    NextRound,
    Predict,
    Predicted,
    Retrain,
    ServingOptions,
    TrainingOptions,
    TrainingWork,
)

if TYPE_CHECKING:
    from registry.learning.distillation.students import Student

# As for any local model, the encoder uses every core.
_ALL_CORES = 0


class ServingHandler:
    """Answers texts with the student that each call names. It reads students from PostgreSQL, and holds only one."""

    def __init__(self, options: bytes) -> None:
        self._settings = Settings(database_url=msgspec.json.decode(options, type=ServingOptions).database_url)
        self._loaded: dict[str, Student] = {}
        limit_process(threads=1, niceness=0)

    def __call__(self, body: bytes) -> bytes:
        call = msgspec.json.decode(body, type=Predict)
        try:
            student = self._loaded.get(call.digest) or through_outage(lambda: self._load(call))
        except RowmillError as error:
            raise Refusal(str(error)) from None
        began = time.monotonic()
        answers = student.predict(call.texts) if student else None
        return msgspec.json.encode(Predicted(time.monotonic() - began, answers))

    def _load(self, call: Predict) -> "Student | None":
        require_distillation_libraries()
        from registry.learning.distillation.students import Student

        self._loaded.clear()
        with Database(self._settings) as db, db.transaction() as tx:
            if (artifact := artifacts.by_id(tx, call.student_id)) is None or artifact.digest != call.digest:
                return None
            files = artifacts.files(tx, artifact)
        self._loaded[call.digest] = Student(files, threads=_ALL_CORES)
        return self._loaded[call.digest]


class TrainingHandler:
    """Does one piece of `TrainingWork` for each call, and keeps nothing between calls. Both ways are MessagePack."""

    def __init__(self, options: bytes) -> None:
        limits = msgspec.json.decode(options, type=TrainingOptions)
        limit_process(limits.threads, limits.niceness)

    def __call__(self, body: bytes) -> bytes:
        try:
            return msgspec.msgpack.encode(_result(msgspec.msgpack.decode(body, type=TrainingWork)))
        except RowmillError as error:
            raise Refusal(str(error)) from None


def _result(work: TrainingWork) -> object:
    require_distillation_libraries()
    from registry.learning.distillation import forecasts, loads, retraining

    match work:
        case EncodePool(task, texts):
            return loads.encode_pool(task, texts)
        case NextRound(task, pool, state, vectors, examples, outside_rows):
            return loads.next_round(task, pool, state, vectors=vectors, examples=examples, outside_rows=outside_rows)
        case Retrain(task, examples, sample, recent):
            return retraining.retrain(task, examples, sample, recent=recent)
        case ForecastShares(task, examples, table_rows, tolerances):
            return forecasts.forecast(task, examples, table_rows, tolerances)
