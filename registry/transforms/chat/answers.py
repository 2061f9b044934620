"""The JSON schema that a model's answer must follow, and the parsing and validation of answers."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from registry.db.statements import as_json
from registry.languages import jsonata
from registry.plans.recipes import Output
from registry.providers.replies import Reply
from registry.transforms.chat.values import BadValue, decode_json, output_converter

Fields = dict[str, Any]

_FORMATS = {"date": "date", "time": "time", "timestamp": "date-time", "timestamptz": "date-time", "uuid": "uuid"}
# Decimal raises an ArithmeticError for an exponent beyond its range.
_NOT_JSON = (msgspec.DecodeError, RecursionError, ArithmeticError)
_FENCE = re.compile(r"\s*```[a-zA-Z]*\s*(.*)```\s*", re.DOTALL)


class BadAnswer(ValueError):
    """An answer is not valid. The message is worded for the model, which gets it in a repair request."""


class NoAnswer(Struct, frozen=True):
    """Why a reply holds no valid answer."""

    # refused, cut: the reply's ending
    # invalid:      `error` is a BadAnswer, which the model may be asked to repair
    # unreadable:   `error` is a fault in Rowmill, and asking again would most likely buy the same reply
    cause: Literal["refused", "cut", "invalid", "unreadable"]
    error: Exception | None = None

    @property
    def outcome(self) -> Literal["refused", "invalid"]:
        """The outcome under which the call is counted."""
        return "refused" if self.cause == "refused" else "invalid"


def pack_id(request_hash: str, position: int) -> str:
    """Return a row's id in a pack. It includes part of the hash, so a model that miscounts matches no other row."""
    return f"{request_hash[:5]}{position}"


def answer_schema(outputs: Sequence[Output]) -> dict[str, Any]:
    """Return the JSON schema of the answer for a single row."""
    return closed_object({output.column: _field_schema(output) for output in outputs})


def _id_field(outputs: Sequence[Output]) -> str:
    return "_id" if any(output.column == "id" for output in outputs) else "id"


def packed_schema(outputs: Sequence[Output]) -> dict[str, Any]:
    """Return the JSON schema of the answer for a pack: a list of results, each with its row's id."""
    result = closed_object({_id_field(outputs): {"type": "string"}} | answer_schema(outputs)["properties"])
    return closed_object({"results": {"type": "array", "items": result}})


def closed_object(properties: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of an object that has exactly these properties."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _field_schema(output: Output) -> dict[str, Any]:
    """Return an output's schema, using only keywords that every provider accepts.

    A maximum length is therefore stated in the description, and null is a branch of anyOf.
    """
    shape = output.shape
    schema: dict[str, Any] = {"type": shape.kind if shape.kind in ("integer", "number", "boolean") else "string"}
    notes = [output.description]
    if allowed := output.values or shape.labels:
        schema["enum"] = allowed
    elif shape.kind in _FORMATS:
        schema["format"] = _FORMATS[shape.kind]
    elif shape.max_length:
        notes.append(f"(At most {shape.max_length} characters.)")
    elif shape.kind == "json":
        notes.append("(JSON, written as a string.)")
    if shape.array:
        schema = {"type": "array", "items": schema}
    if output.nullable:
        schema = {"anyOf": [schema, {"type": "null"}]}
    if description := " ".join(filter(None, notes)):
        schema["description"] = description
    return schema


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
        self._fields = [(output.column, output_converter(output), output) for output in outputs]
        self._id_field = _id_field(outputs)

    def read_reply(self, reply: Reply) -> Fields | NoAnswer:
        """Read the reply to a request for a single row, whether it came live or in a batch."""
        if reply.ending != "whole":
            return NoAnswer(reply.ending)
        try:
            return self.read(parse_json(reply.text))
        except BadAnswer as error:
            return NoAnswer("invalid", error)
        except Exception as error:
            return NoAnswer("unreadable", error)

    def read_pack_reply(self, reply: Reply, request_hashes: Sequence[str]) -> list[Fields | None]:
        """Read the reply to a pack. Returns each of its requests' answer, or None where it must be asked alone."""
        answers = self.read_pack(reply.text) if reply.ending == "whole" else {}
        return [answers.get(pack_id(hash_, position)) for position, hash_ in enumerate(request_hashes)]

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

    def read_pack(self, text: str) -> dict[str, Fields | None]:
        """Return a pack's answers by id. The answer is None if it is invalid, or if its id has two that differ."""
        try:
            answer = parse_json(text)
        except BadAnswer:
            return {}
        results: Any = answer.get("results") if isinstance(answer, dict) else answer
        answers: dict[str, Fields | None] = {}
        for result in results if isinstance(results, list) else ():
            id_ = str(result.get(self._id_field)) if isinstance(result, dict) else ""
            try:
                fields = self.read(result)
            except Exception:
                # The row is then asked alone, where `read_reply` reports what went wrong.
                fields = None
            answers[id_] = fields if answers.get(id_, fields) == fields else None
        return answers


class Refiner:
    """Turns an answer's stored fields into the target's column values, applying each output's JSONata."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._documents = [output for output in outputs if output.shape.kind == "json"]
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
        for output in self._documents:
            value = values[output.column]
            is_list = output.shape.array and isinstance(value, list)
            values[output.column] = [_parse_document(item) for item in value] if is_list else _parse_document(value)
        answer = as_json(values)
        for output, expression, convert in self._refined:
            try:
                value = expression(jsonata.decode(answer))
                # JSONata unwraps a sequence that has a single item.
                values[output.column] = convert([value] if output.shape.array and _is_item(value) else value)
            except ValueError as error:
                raise BadAnswer(f"{output.column}, refined by JSONata: {error}") from None
        return list(values.values())


def _parse_document(value: Any) -> Any:
    """Parse the value of a JSON column. Text that is not JSON is kept as a JSON string."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except BadAnswer:
        return value


def _is_item(value: Any) -> bool:
    return value is not None and not isinstance(value, list)
