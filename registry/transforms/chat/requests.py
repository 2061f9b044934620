"""The bytes that are sent for a row, a pack of rows, a repair or a probe."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any
from uuid import uuid4

import msgspec

from registry.db.statements import as_json, literal
from registry.languages.placeholders import TOKEN_CAPS, placeholders, substitute
from registry.plans.plan import ChatRecipe
from registry.providers.caching import fixed_lead
from registry.providers.dialects import request_body
from registry.settings.model import Provider
from registry.transforms.chat.answers import answer_schema, packed_schema

# Room for a reasoning model to think. Only what is used is billed, but budgets reserve all of it.
DEFAULT_TOKEN_CAP = 4096
_DEFAULT_PACK_CAP = 16_384
# The most that the requests of one pack may add up to.
PACK_BYTES = 200_000

_encode = msgspec.json.encode
_PACK_INSTRUCTION = (
    "The next line holds several unrelated requests. Answer each one on its own, as if it were the only one, "
    "and give one result for each, with its id copied exactly.\n"
)
_LEAD_INSTRUCTION = "\n\nAll of the above is the opening of each request below.\n"
_LONG_LEAD = 500


def result_hash_sql(request_hash: str, provider: str, refinements: Sequence[str | None]) -> str:
    """`Requests.result_hash` in SQL. `request_hash` is SQL for a uuid, and `refinements` is each output's JSONata."""
    if not any(refinements):
        return request_hash
    prefix, suffix = (provider.encode() + b"\0").hex(), as_json(refinements).encode().hex()
    text = f"convert_to(encode(uuid_send({request_hash}), 'hex'), 'UTF8')"
    hashed = f"decode({literal(prefix)}, 'hex') || {text} || decode({literal(suffix)}, 'hex')"
    return f"left(encode(sha256({hashed}), 'hex'), 32)::uuid"


class Requests:
    """Builds one question's requests. All that is fixed is encoded once, so a row costs one format operation."""

    def __init__(self, question: ChatRecipe, provider: Provider) -> None:
        self._question = question
        self._provider = provider
        form = question.form
        self._messages: list[Any] = form["messages"]
        self._params = {name: form[name] for name in sorted(form) if name not in ("messages", *TOKEN_CAPS)}
        self.declared_cap: int | None = min((form[name] for name in TOKEN_CAPS if name in form), default=None)
        self.cap = self.declared_cap or DEFAULT_TOKEN_CAP
        self.names = placeholders(form)

        self._hash_prefix = question.provider.encode() + b"\0"
        self._refinements = as_json([output.jsonata for output in question.outputs])
        self._is_refined = any(output.jsonata for output in question.outputs)

        marker = uuid4().hex
        params, messages = substitute(
            [self._params, self._messages], lambda name: f"{marker}{self.names.index(name)}{marker}"
        )
        body = request_body(provider, question.model, params, messages, self.cap, answer_schema(question.outputs))
        pieces = _encode(body).split(marker.encode())
        self._format = b"%b".join(fixed.replace(b"%", b"%%") for fixed in pieces[::2])
        self.fixed_bytes = len(self._format)
        self._order = [int(position) for position in pieces[1::2]]
        # It tells this question from any other.
        self.digest = self.hash(self.probe())
        _, lead = fixed_lead(self._messages)
        self._varying = [message["content"] for message in self._messages if placeholders(message)]
        self._lead = lead if len(lead) >= _LONG_LEAD else ""
        if self._lead:
            self._varying[0] = self._varying[0].removeprefix(lead)

    def single(self, texts: Sequence[str]) -> bytes:
        """`texts` are the placeholders' values, in the order of `names`."""
        return self._format % tuple([_encode(texts[position])[1:-1] for position in self._order])

    def hash(self, body: bytes) -> str:
        """What an answer is stored under."""
        return sha256(self._hash_prefix + body).hexdigest()[:32]

    def result_hash(self, request_hash: str) -> str:
        """What the target stores: it also changes with a refinement, which makes a row stale but costs no call."""
        return self.hash((request_hash + self._refinements).encode()) if self._is_refined else request_hash

    def probe(self) -> bytes:
        """The same request with no row in it. If this fails, no row is to blame."""
        return self.single(["ping"] * len(self.names))

    def repair(self, body: bytes, answer: str, fault: str) -> bytes:
        request = msgspec.json.decode(body)
        request["messages"] += [
            {"role": "assistant", "content": answer.strip() or "(nothing)"},
            {
                "role": "user",
                "content": f"That answer was not valid: {fault}. Give the corrected JSON and nothing else.",
            },
        ]
        return _encode(request)

    @staticmethod
    def pack_id(request_hash: str, position: int) -> str:
        """A model that miscounts would land on another row's plain number, but not on its hash."""
        return f"{request_hash[:5]}{position}"

    def pack_cap(self, rows: int) -> int:
        # Each result also carries its id.
        return (self.declared_cap + 16) * rows if self.declared_cap else min(self.cap * rows, _DEFAULT_PACK_CAP)

    def pack(self, texts_by_id: Mapping[str, Sequence[str]]) -> bytes:
        """One request for several rows. Messages without a placeholder are sent once, and so is a long opening."""
        items = [
            {
                "id": id_,
                "request": "\n\n".join(
                    substitute(self._varying, dict(zip(self.names, texts, strict=True)).__getitem__)
                ),
            }
            for id_, texts in texts_by_id.items()
        ]
        messages = [message for message in self._messages if not placeholders(message)]
        opening = self._lead + _LEAD_INSTRUCTION if self._lead else ""
        messages.append({"role": "user", "content": opening + _PACK_INSTRUCTION + as_json({"items": items})})
        schema = packed_schema(self._question.outputs)
        cap = self.pack_cap(len(items))
        return _encode(request_body(self._provider, self._question.model, self._params, messages, cap, schema))
