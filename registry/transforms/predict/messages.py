"""What a worker and the subprocess of a model send each other.

A call has one line for each row: its features, as a JSON object. The reply is a `Predicted`, as JSON.
"""

from typing import Any

from msgspec import Struct

from registry.plans.recipes import Prediction


class Options(Struct, frozen=True):
    # The subprocess reads the model itself, so that a worker's memory does not grow with the models that it serves.
    database_url: str
    model: str
    digest: str
    predictions: list[Prediction]


class Predicted(Struct, frozen=True):
    seconds: float
    # For each of the options' predictions, a value for each row.
    columns: list[list[Any]]
    # Why a row has no values, by its position.
    faults: dict[int, str]
