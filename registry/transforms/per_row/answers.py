"""Validating an answer against the outputs, and turning it into the values of the target's columns."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from registry.db.statements import as_json
from registry.languages import jsonata
from registry.plans.recipes import Output
from registry.transforms.per_row.fields import output_converter
from registry.transforms.per_row.values import BadValue, Converter, decode_json

Fields = dict[str, Any]

# Decimal raises an ArithmeticError for an exponent beyond its range.
_NOT_JSON = (msgspec.DecodeError, RecursionError, ArithmeticError)
_FENCE = re.compile(r"\s*+```[a-zA-Z]*+\s*+(.*)```\s*+", re.DOTALL)


class BadAnswer(ValueError):
    """An answer is not valid. The message is worded for the model, which gets it in a repair request."""


class NoAnswer(Struct, frozen=True):
    """Why a reply holds no valid answer."""

    # refused, cut, reasoning: the reply's ending
    # invalid:      `error` is a BadAnswer, which the model may be asked to repair
    # unreadable:   `error` is a fault in Rowmill, and asking again would most likely buy the same reply
    cause: Literal["refused", "cut", "reasoning", "invalid", "unreadable"]
    error: Exception | None = None

    @property
    def outcome(self) -> Literal["refused", "invalid"]:
        """The outcome under which the call is counted."""
        return "refused" if self.cause == "refused" else "invalid"


def parse_json(text: str) -> Any:
    """Parse the JSON in a model's text, which may follow a reasoning block or stand in a code fence."""
    try:
        return decode_json(text)
    except _NOT_JSON:
        text = text.partition("</think>")[2] or text
    try:
        return decode_json(fenced[1] if (fenced := _FENCE.fullmatch(text)) else text)
    except _NOT_JSON:
        raise BadAnswer("it is not JSON") from None


class AnswerReader:
    """Validates answers against the outputs.

    The validated fields are stored before any JSONata refinement, so editing a refinement costs no call.
    """

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._fields = [(output.column, _field_reader(output), output) for output in outputs]

    def read(self, answer: Any) -> Fields:
        """Return the fields of a parsed answer, converted for their columns. Raises BadAnswer."""
        if not isinstance(answer, dict):
            raise BadAnswer("it is not a JSON object")
        fields = {}
        problems = []
        for name, convert, output in self._fields:
            try:
                fields[name] = convert(answer[name])
            except KeyError:
                problems.append(f"{name} is missing")
            except BadValue as error:
                if output.jsonata:
                    # The column's type applies to the refined value, which `Refiner` validates later.
                    fields[name] = answer[name]
                else:
                    problems.append(f"{name} {error}")
        if problems:
            raise BadAnswer("; ".join(problems))
        return fields


def _field_reader(output: Output) -> Converter:
    convert = output_converter(output, parse_json)

    def check_and_keep(value: Any) -> Any:
        convert(value)
        return value

    # JSON without a schema is stored as the model wrote it, and `Refiner` parses it.
    return check_and_keep if output.is_json_text else convert


class Refiner:
    """Turns an answer's stored fields into the target's column values, applying each output's JSONata."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._documents = [(output, output_converter(output, parse_json)) for output in outputs if output.is_json_text]
        self._refined = [
            (output, jsonata.Expression(output.jsonata), output_converter(output))
            for output in outputs
            if output.jsonata
        ]

    def __call__(self, fields: Fields) -> list[Any]:
        """Return the column values in the order of the outputs. Raises BadAnswer."""
        if not self._documents and not self._refined:
            return list(fields.values())
        values = dict(fields)
        for output, parse in self._documents:
            try:
                values[output.column] = parse(values[output.column])
            except BadValue as error:
                # JSONata may make JSON of any text. Otherwise the answer was stored before such text was refused.
                if not output.jsonata:
                    raise BadAnswer(f"{output.column} {error}; give the output a schema") from None
        answer = as_json(values)
        for output, expression, convert in self._refined:
            try:
                value = expression(jsonata.decode(answer))
                # JSONata unwraps a sequence that has a single item.
                values[output.column] = convert([value] if output.shape.array and _is_item(value) else value)
            except ValueError as error:
                raise BadAnswer(f"{output.column}, refined by JSONata: {error}") from None
        return list(values.values())


def _is_item(value: Any) -> bool:
    return value is not None and not isinstance(value, list)
