"""Models' replies. An answer that is accepted fits its columns, and in a pack comes from the result with its id."""

import json
import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from registry.db.columns import Shape
from registry.db.statements import as_json
from registry.plans.recipes import Output
from registry.providers.dialects import dialect_of
from registry.providers.replies import Reply
from registry.settings.providers import Provider
from registry.transforms.chat.answers import ReplyReader, pack_id
from registry.transforms.per_row.answers import Fields, NoAnswer, Refiner

_SCHEMA = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
_OUTPUTS = [
    Output("label", "text", Shape("text"), values=["yes", "no"]),
    Output("note", "varchar(9)", Shape("text", max_length=9)),
    Output("n", "smallint", Shape("integer", magnitude_below=2**15), minimum=0),
    Output("usd", "numeric(4,2)", Shape("number", magnitude_below=100), nullable=True),
    Output("days", "date[]", Shape("date", array=True), max_items=2),
    Output("at", "timestamptz", Shape("timestamptz")),
    Output("free", "jsonb", Shape("json")),
    Output("doc", "jsonb", Shape("json"), schema=_SCHEMA),
]
_READER, _REFINE = ReplyReader(_OUTPUTS), Refiner(_OUTPUTS)
_PACK_READER = ReplyReader([Output("note", "text", Shape("text"))])
_HASHES = ["abcde", "12345", "abcde"]
_IDS = [pack_id(hash_, position) for position, hash_ in enumerate(_HASHES)]
_DIALECTS = [dialect_of(Provider.parse({"base_url": "http://a.test", "api": api})) for api in ("openai", "anthropic")]

_ANSWER = (
    '{"label": "yes", "note": "a: b", "n": 7, "usd": 99.99, "days": ["2025-01-31"], "at": "2025-01-31T14:30:00+01:00",'
    ' "free": "{\\"a\\": [1]}", "doc": {"x": 1.5}}'
)
_PACK = json.dumps({"results": [{"id": id_, "note": f"row{position}"} for position, id_ in enumerate(_IDS)]})
_TEXT = json.dumps(_ANSWER)
EXAMPLES = [
    *(form % answer for form in ("%s", "<think>{}</think>Here:\n```json\n%s\n```") for answer in (_ANSWER, _PACK)),
    _ANSWER.replace('"{\\"a\\": [1]}"', '"```json [1]```"'),
    f'{{"choices": [{{"message": {{"content": {_TEXT}}}, "finish_reason": "stop"}}],'
    ' "usage": {"prompt_tokens": 5, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 2}}}',
    f'{{"type": "message", "content": [{{"type": "text", "text": {_TEXT}}}], "stop_reason": "end_turn",'
    ' "usage": {"input_tokens": 5, "output_tokens": 9}}',
]
WORDS = [
    *("<think>", "</think>", "```", r"\u0000", r"\\u0000", r"\ud800", r"\\ud800", '"note": "b", ', '{"a":', "[]", "{}"),
    *("1e-99999", "32768", "99.995", "0001", "9999", "Infinity", '"error": {"message": "a"}, ', *_IDS),
]


def check(text: str, folder: Path) -> None:
    responses = [dialect.read_response(200, text.encode(), lambda _: None, None) for dialect in _DIALECTS]
    for reply in [Reply(text, "whole", None), *(response for response in responses if isinstance(response, Reply))]:
        answer = _READER.read_reply(reply)
        if isinstance(answer, NoAnswer):
            assert answer.cause != "unreadable", repr(answer.error)
        else:
            _check_values(*_REFINE(answer))
    _check_pack(text, _PACK_READER.read_pack_reply(Reply(text, "whole", None), _HASHES))


def _check_values(label: str, note: str, n: int, usd: Any, days: list[str], at: str, free: Any, doc: Any) -> None:
    assert label in ("yes", "no") and len(note) <= 9 and type(n) is int and 0 <= n < 2**15
    assert usd is None or abs(usd) < Decimal("99.995")
    assert len(list(map(date.fromisoformat, days))) <= 2 and datetime.fromisoformat(at).tzinfo
    assert type(doc["x"]) in (int, Decimal)
    # What jsonb refuses: NUL, and a number beyond the range of numeric.
    stored = as_json([note, free, doc])
    assert r"\u0000" not in stored.replace("\\\\", "")
    for number in re.findall(r"E[-+]\d+", re.sub(r'"(?:[^"\\]|\\.)*+"', "", stored)):
        assert -16_383 <= int(number[1:]) < 131_072


def _check_pack(text: str, answers: list[Fields | None]) -> None:
    results: list[list[tuple[str, Any]]] = []
    decoder = json.JSONDecoder(object_pairs_hook=results.append, strict=False)
    for brace in re.finditer("{", text) if any(answers) and len(text) < 1000 else ():
        with suppress(ValueError):
            decoder.raw_decode(text, brace.start())
    for id_, answer in zip(_IDS, answers, strict=True):
        if results and answer and re.fullmatch(r"row\d", answer["note"]):
            own = [pairs for pairs in results if {str(value) for key, value in pairs if key == "id"} == {id_}]
            assert any(("note", answer["note"]) in pairs for pairs in own)
