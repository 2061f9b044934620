"""The JSON schema that a model's answer must follow, and reading the answers in its replies."""

from collections.abc import Sequence
from typing import Any

from registry.languages.json_schema.strict import (
    as_text_form,
    closed_object,
    described,
    or_null,
    strict_form,
    with_limits,
)
from registry.plans.recipes import Output
from registry.providers.replies import Reply
from registry.transforms.chat.extraction import RepeatedKey, find_answer, refuse_repeated_keys, repeated_key
from registry.transforms.per_row.answers import AnswerReader, BadAnswer, Fields, NoAnswer

_FORMATS = {"date": "date", "time": "time", "timestamp": "date-time", "timestamptz": "date-time", "uuid": "uuid"}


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


def _field_schema(output: Output) -> dict[str, Any]:
    """Return an output's schema in the strict form. The order of its keys is part of the request's hash."""
    schema = _item_schema(output)
    if output.shape.array:
        note = None if output.schema or output.fields else schema.pop("description", None)
        limits = {"minItems": output.min_items, "maxItems": output.max_items}
        schema = described(with_limits({"type": "array", "items": schema}, limits), note)
    return described(or_null(schema) if output.nullable else schema, output.description)


def _item_schema(output: Output) -> dict[str, Any]:
    """Return the schema of an output's value, or of one element if the output is an array."""
    shape = output.shape
    if output.fields is not None:
        return answer_schema(output.fields)
    if output.schema is not None:
        return strict_form(output.schema) or as_text_form(output.schema)
    schema: dict[str, Any] = {"type": shape.kind if shape.kind in ("integer", "number", "boolean") else "string"}
    if allowed := output.values or shape.labels:
        return schema | {"enum": allowed}
    if shape.kind in _FORMATS:
        return schema | {"format": _FORMATS[shape.kind]}
    if output.is_json_text:
        return described(schema, "(JSON, written as a string.)")
    return with_limits(schema, {"maxLength": shape.max_length, "minimum": output.minimum, "maximum": output.maximum})


class ReplyReader(AnswerReader):
    """Reads the answers in a chat model's replies."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        super().__init__(outputs)
        self._id_field = _id_field(outputs)
        self._json_texts = [output.column for output in outputs if output.is_json_text]
        self._read_answer = self._read_unambiguous if self._json_texts else self.read

    def read_reply(self, reply: Reply) -> Fields | NoAnswer:
        """Read the reply to a request for a single row, whether it came live or in a batch."""
        if reply.ending == "discarded":
            return NoAnswer("invalid", BadAnswer("it does not follow the schema, or is not valid text"))
        if reply.ending != "whole":
            return NoAnswer(reply.ending)
        try:
            return self._read_answer(find_answer(reply.text))
        except BadAnswer as error:
            return NoAnswer("invalid", error)
        except Exception as error:
            return NoAnswer("unreadable", error)

    def _read_unambiguous(self, answer: Any) -> Fields:
        """JSON that is written as a string can repeat a key too."""
        fields = self.read(answer)
        for name in self._json_texts:
            for text in fields[name] if isinstance(fields[name], list) else [fields[name]]:
                if isinstance(text, str):
                    refuse_repeated_keys(text)
        return fields

    def read_pack_reply(self, reply: Reply, request_hashes: Sequence[str]) -> list[Fields | None]:
        """Read the reply to a pack. Returns each of its requests' answer, or None where it must be asked alone."""
        answers = self.read_pack(reply.text) if reply.ending == "whole" else {}
        return [answers.get(pack_id(hash_, position)) for position, hash_ in enumerate(request_hashes)]

    def read_pack(self, text: str) -> dict[str, Fields | None]:
        """Return a pack's answers by id. The answer is None if it is invalid, or if its id has two that differ."""
        has_repeated_key = False
        try:
            answer = find_answer(text)
        except RepeatedKey as error:
            if error.is_at_top:
                return {}
            answer, has_repeated_key = error.parsed, True
        except BadAnswer:
            return {}
        results: Any = answer.get("results") if isinstance(answer, dict) else answer
        answers: dict[str, Fields | None] = {}
        for result in results if isinstance(results, list) else ():
            id_ = str(result.get(self._id_field)) if isinstance(result, dict) else ""
            try:
                fields = None if has_repeated_key and repeated_key(result) is not None else self._read_answer(result)
            except Exception:
                # The row is then asked alone, where `read_reply` reports what went wrong.
                fields = None
            answers[id_] = fields if answers.get(id_, fields) == fields else None
        return answers
