"""Answers that fit a schema and depend on the subject alone.

Three properties are oracles, which a test can recompute in SQL: the string `echo` is the subject, the string
`digest` is the MD5 of its UTF-8 in hex, and the integer `length` is its length in characters.
"""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from typing import Any
from uuid import UUID

import msgspec

from rowmill.testing.simulator import lexicon
from rowmill.testing.simulator.behaviour import ScriptedAnswer
from rowmill.testing.simulator.schemas import Schema, Strictness, read_schema
from rowmill.testing.simulator.subject import Subject

ValueMaker = Callable[[Subject], Any]

_ORACLES: dict[tuple[str, str], ValueMaker] = {
    ("echo", "string"): attrgetter("text"),
    ("digest", "string"): lambda subject: subject.digest.hex(),
    ("length", "integer"): lambda subject: len(subject.text),
}
_EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
_YEAR_SECONDS = 365 * 86_400
_FORMATS_IN_WORDS = {"date": "(A date ", "time": "(A time ", "date-time": "(A timestamp ", "uuid": "(A UUID"}
_MOMENTS = {"date": "%Y-%m-%d", "time": "%H:%M:%S", "date-time": "%Y-%m-%dT%H:%M:%SZ"}
_STATED_LENGTH = re.compile(r"At most (\d+) characters")
_SUMMARY_CHARACTERS = 80
_NULL_ONE_IN = 8

_encode = msgspec.json.encode


class PackItem(msgspec.Struct):
    id: str | int
    request: str


class AnswerGenerator:
    """A schema, compiled once into functions of the subject."""

    def __init__(self, schema: Schema) -> None:
        self.fingerprint = hash(_encode(schema))
        self._single = _maker(schema, "", b"")
        results = schema.properties.get("results")
        fields = results.items.properties if results and results.items and len(schema.properties) == 1 else {}
        self._id_field = next((name for name in fields if name in ("id", "_id")), None)
        self.can_pack = self._id_field is not None
        # Compiled as if it were the root, so that an item gets the answer that it would get alone.
        self._item = _object({name: fields[name] for name in fields if name != self._id_field}, b"")

    def single(self, subject: str, scripted: Sequence[ScriptedAnswer] = ()) -> bytes:
        return _encode(_with_script(self._single(Subject(subject)), subject, scripted))

    def pack(self, items: Sequence[PackItem], scripted: Sequence[ScriptedAnswer] = ()) -> bytes:
        return _encode(
            {
                "results": [
                    {self._id_field: item.id} | _with_script(self._item(Subject(item.request)), item.request, scripted)
                    for item in items
                ]
            }
        )


@lru_cache(maxsize=1024)
def generator_for(schema: bytes, strictness: Strictness) -> AnswerGenerator:
    return AnswerGenerator(read_schema(schema, strictness))


def _with_script(generated: Any, subject: str, scripted: Sequence[ScriptedAnswer]) -> Any:
    for answer in scripted:
        if answer.contains is None or answer.contains in subject:
            return generated | answer.fields
    return generated


def _maker(schema: Schema, name: str, salt: bytes) -> ValueMaker:
    branches = schema.any_of or [msgspec.structs.replace(schema, type=kind) for kind in schema.types] or [schema]
    present = [branch for branch in branches if branch.type != "null"]
    if not present:
        return lambda subject: None
    chosen = msgspec.structs.replace(present[0], description=f"{schema.description} {present[0].description}")
    if not chosen.enum and (oracle := _ORACLES.get((name, str(chosen.type)))):
        return oracle
    make = _maker(chosen, name, salt) if chosen.any_of or isinstance(chosen.type, list) else _typed(chosen, name, salt)
    if len(present) == len(branches):
        return make
    null_salt = salt + b"?"
    return lambda subject: make(subject) if subject.salted_hash(null_salt) % _NULL_ONE_IN else None


def _typed(schema: Schema, name: str, salt: bytes) -> ValueMaker:
    if schema.enum:
        return lexicon.chooser(schema.enum, salt)
    match schema.type:
        case "string":
            return _string(schema, name, salt)
        case "boolean":
            return lexicon.decider(name, salt)
        case "integer":
            low, high = _bounds(schema, 1, 5)
            first, choices = math.ceil(low), max(1, math.floor(high) - math.ceil(low) + 1)
            return lambda subject: first + subject.salted_hash(salt) % choices
        case "number":
            low, high = _bounds(schema, 0, 1)
            return lambda subject: low + (high - low) * (subject.salted_hash(salt) % 100) / 100
        case "array":
            return _array(schema, name, salt)
        case _:
            return _object(schema.properties, salt)


def _bounds(schema: Schema, low: float, high: float) -> tuple[float, float]:
    """The usual range is small enough for any column, and for a rating."""
    span = high - low
    if (minimum := _limit(schema, schema.minimum, "least")) is not None:
        low, high = minimum, minimum + span
    if (maximum := _limit(schema, schema.maximum, "most")) is not None:
        low, high = (low if low <= maximum else maximum - span), maximum
    return low, high


def _limit(schema: Schema, keyword: float | None, word: str) -> float | None:
    """A provider that refuses the keyword finds the limit in the description."""
    stated = re.search(rf"\(At {word} (-?\d+(?:\.\d+)?)(?: items)?\.\)", schema.description)
    return float(stated[1]) if keyword is None and stated else keyword


def _object(properties: dict[str, Schema], salt: bytes) -> ValueMaker:
    fields = [(name, _maker(schema, name, b"%b.%b" % (salt, name.encode()))) for name, schema in properties.items()]
    return lambda subject: {name: make(subject) for name, make in fields}


def _array(schema: Schema, name: str, salt: bytes) -> ValueMaker:
    items, fewest = schema.items or Schema(type="string"), int(_limit(schema, schema.min_items, "least") or 0)
    most = _limit(schema, schema.max_items, "most")
    makers = [_maker(items, f"{name}[]", b"%b[%d]" % (salt, position)) for position in range(max(3, fewest))]

    def make(subject: Subject) -> list[Any]:
        values = [
            make_item(subject) for make_item in makers[: max(fewest, 1 + subject.salted_hash(salt) % len(makers))]
        ]
        distinct = [value for n, value in enumerate(values) if n < fewest or value not in values[:n]]
        return distinct if most is None else distinct[: int(most)]

    return make


def _string(schema: Schema, name: str, salt: bytes) -> ValueMaker:
    # A request to Azure states the format only in words.
    stated_format = next((name for name, words in _FORMATS_IN_WORDS.items() if words in schema.description), "")
    format_ = schema.format or stated_format
    if layout := _MOMENTS.get(format_):
        return lambda subject: (_EPOCH + timedelta(seconds=subject.salted_hash(salt) % _YEAR_SECONDS)).strftime(layout)
    if format_ == "uuid":
        return lambda subject: str(UUID(int=subject.salted_hash(salt), version=4))
    if "JSON, written as a string" in schema.description:
        return lambda subject: _encode({"keyword": subject.keyword(salt)}).decode()
    limit = _SUMMARY_CHARACTERS
    if schema.max_length is not None:
        limit = min(limit, schema.max_length)
    if stated := _STATED_LENGTH.search(schema.description):
        limit = min(limit, int(stated[1]))
    if lexicon.wants_sentence(name):
        return lambda subject: subject.first_sentence(limit)
    return lambda subject: subject.keyword(salt)[:limit]


NO_SCHEMA = AnswerGenerator(Schema(type="object"))
