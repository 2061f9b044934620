"""The calls of a predict transform, and turning their results into the values of the target's columns."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec

from registry.plans.plan import Plan
from registry.plans.recipes import Output, PredictRecipe
from registry.providers.replies import Reply
from registry.settings.model import Settings
from registry.transforms.per_row.calls import RowResult, Unanswerable
from registry.transforms.per_row.destinations import LocalDestination
from registry.transforms.per_row.fields import output_converter
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.timed_packs import TimedPackFormat
from registry.transforms.per_row.triage import Request
from registry.transforms.per_row.values import BadValue, Converter
from registry.transforms.predict.messages import Options, Predicted

_CALL_SECONDS = 120

_decode = msgspec.json.Decoder(Predicted).decode


class PredictCalls(TimedPackFormat):
    # An encoder runs texts of similar length together. In packs of a quarter of this it is a sixth slower.
    pack_seconds = 1
    # A model reads all its weights for each pack, so smaller packs would make a slow model slower still.
    min_pack_rows, max_pack_rows = 64, 2000
    halves_packs = True

    def __init__(self, settings: Settings, plan: Plan, recipe: PredictRecipe, requests: RequestBuilder) -> None:
        super().__init__(plan)
        self.requests = requests
        options = Options(settings.url("database"), recipe.model, recipe.digest, recipe.predictions)
        # ONNX Runtime uses every core from one process, which then holds the only copy of the model.
        self.destination = LocalDestination(
            "registry.transforms.predict.handler:PredictHandler",
            msgspec.json.encode(options),
            _CALL_SECONDS,
            processes=1,
        )
        self._converters = {output.column: _converter(output) for output in recipe.outputs}

    def read_pack(self, requests: Sequence[Request], reply: Reply) -> Sequence[RowResult]:
        predicted = _decode(reply.text)
        self.note_speed(predicted.seconds / len(requests))
        return [
            Unanswerable("request", f"the row cannot be predicted: {predicted.faults[position]}", outcome="error")
            if position in predicted.faults
            else self._fields(values)
            for position, values in enumerate(zip(*predicted.columns, strict=True))
        ]

    def _fields(self, values: Sequence[Any]) -> RowResult:
        fields = {}
        for (column, convert), value in zip(self._converters.items(), values, strict=True):
            try:
                fields[column] = convert(value)
            except BadValue as error:
                return Unanswerable("validate", f"the prediction for {column} {error}", str(value))
        return fields


def _converter(output: Output) -> Converter:
    """A class comes as text, and is converted once. A number is rounded for a column of integers."""
    convert = output_converter(output)
    of_class = cache(convert)
    if output.type == "double precision":
        return lambda value: of_class(value) if type(value) is str else value
    if output.shape.kind == "integer":
        return lambda value: of_class(value) if type(value) is str else convert(round(value))
    return lambda value: of_class(value) if type(value) is str else convert(value)
