"""What the subprocess of a predict pipeline runs. This needs the extra `ml`."""

import json
import time
from typing import Any

import msgspec
import psycopg

from registry.db.database import Database
from registry.db.errors import loggable
from registry.db.retries import through_outage
from registry.errors import RowmillError
from registry.learning import artifacts
from registry.learning.models import Model, Predictions
from registry.plans.recipes import Prediction
from registry.settings.model import Settings
from registry.subprocesses.host import Refusal
from registry.transforms.predict.messages import Options, Predicted


class PredictHandler:
    def __init__(self, options_json: bytes) -> None:
        options = msgspec.json.decode(options_json, type=Options)
        self._wanted = options.predictions
        self._classes = [(each.label, each.probability_of) for each in self._wanted if each.probability_of is not None]
        try:
            self._model = Model(through_outage(lambda: _files(options)))
        except (RowmillError, psycopg.Error) as error:
            raise Refusal(f"cannot load {options.model}: {loggable(error)}") from None

    def __call__(self, body: bytes) -> bytes:
        began, rows = time.monotonic(), _rows(body)
        columns = {name: [row[name] for row in rows] for name in self._model.inputs}
        predicted = self._model.predict(columns, probabilities_of=self._classes)
        values = [_column(predicted, prediction) for prediction in self._wanted]
        return msgspec.json.encode(Predicted(time.monotonic() - began, values, predicted.faults))


def _files(options: Options) -> dict[str, bytes]:
    with Database(Settings(database_url=options.database_url)) as db, db.transaction() as tx:
        model = artifacts.named(tx, options.model, "model")
        if model.digest != options.digest:
            raise RowmillError("it has been replaced by another model; apply the pipeline again")
        return artifacts.files(tx, model)


def _rows(body: bytes) -> list[dict[str, Any]]:
    try:
        return msgspec.json.Decoder().decode_lines(body)
    except msgspec.DecodeError:
        # A numeric can exceed every float. This parser reads it as infinity, which the model reports for that row.
        return [json.loads(line, parse_int=float) for line in body.split(b"\n")]


def _column(predicted: Predictions, prediction: Prediction) -> list[Any]:
    if prediction.probability_of is not None:
        return predicted.probabilities[prediction.label, prediction.probability_of]
    return (predicted.confidences if prediction.is_confidence else predicted.values)[prediction.label]
