"""Building and hashing the request bodies for a row, a pack of rows, a repair or a probe."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any
from uuid import uuid4

import msgspec

from registry.db.statements import as_json
from registry.languages.placeholders import TOKEN_CAPS, can_pack, declared_cap, placeholders, substitute
from registry.plans.recipes import ChatRecipe
from registry.providers import attachments
from registry.providers.caching import fixed_lead
from registry.providers.dialects import dialect_of
from registry.settings.providers import Provider
from registry.transforms.chat.answers import answer_schema, packed_schema
from registry.transforms.chat.caps import NOMINAL_CAP, DefaultCap, reasoning_tokens
from registry.transforms.per_row.requests import RequestBuilder

# The most bytes that the single requests of a pack's rows may add up to.
PACK_BYTES = 200_000

_encode = msgspec.json.encode
_PACK_INSTRUCTION = (
    "The next line holds several unrelated requests. Answer each one on its own, as if it were the only one, "
    "and give one result for each, with its id copied exactly.\n"
)
_LEAD_INSTRUCTION = "\n\nAll of the above is the opening of each request below.\n"
_LONG_LEAD = 500


class Requests(RequestBuilder):
    """Builds a recipe's request bodies.

    The fixed parts are encoded once, so a row costs a single format operation. Answers are stored under the hash of
    these bytes, so any change to the encoding would make every answer be bought again. What must differ in the bytes
    that are sent is changed by `outgoing`.
    """

    def __init__(self, recipe: ChatRecipe, provider: Provider) -> None:
        super().__init__(recipe)
        self._recipe = recipe
        self._dialect = dialect_of(provider)
        form = recipe.form
        self._messages: list[Any] = form["messages"]
        self._params = {name: form[name] for name in sorted(form) if name not in ("messages", *TOKEN_CAPS)}
        self.declared_cap = declared_cap(form)
        schema = answer_schema(recipe.outputs)
        self.reasoning_tokens = reasoning_tokens(recipe.model, form)
        self.default_cap = None if self.declared_cap else DefaultCap(schema, self.reasoning_tokens)
        self.has_attachments = attachments.has_attachments(form)
        self.names = placeholders(form)

        marker = uuid4().hex
        params, messages = substitute(
            [self._params, self._messages], lambda name: f"{marker}{self.names.index(name)}{marker}"
        )
        body = self._dialect.body(recipe.model, params, messages, self.declared_cap or NOMINAL_CAP, schema)
        pieces = _encode(body).split(marker.encode())
        self._format = b"%b".join(fixed.replace(b"%", b"%%") for fixed in pieces[::2])
        self.fixed_bytes = len(self._format)
        self._order = [int(position) for position in pieces[1::2]]
        options = self._dialect.cache_options(recipe.model)
        self._cache_options = {name: value for name, value in options.items() if name not in form}
        # All that precedes the messages, and what is sent in its place under each cap.
        self._head = _head_of(body)
        self._sent_heads: dict[int, bytes] = {}
        is_variable = self.default_cap is not None or self.has_attachments
        self._needs_amending = is_variable or self._amended(self.probe(), None) != self.probe()
        _, lead = fixed_lead(self._messages)
        self._varying = [message["content"] for message in self._messages if placeholders(message)]
        self._lead = lead if len(lead) >= _LONG_LEAD and can_pack(form) else ""
        if self._lead:
            self._varying[0] = self._varying[0].removeprefix(lead)

    def single(self, texts: Sequence[str]) -> bytes:
        return self._format % tuple([_encode(texts[position])[1:-1] for position in self._order])

    def outgoing(self, body: bytes, cap: int | None = None) -> bytes:
        """`cap` is the output that was reserved for the call. Without it, a single row's body gets today's cap."""
        if not self._needs_amending:
            return body
        # A pack has another head, and so has a request with a placeholder outside its messages.
        if self.has_attachments or not body.startswith(self._head):
            return self._amended(body, cap)
        cap = cap or self.cap
        if cap not in self._sent_heads:
            self._sent_heads[cap] = _head_of(msgspec.json.decode(self._amended(self._head + b"[]}", cap)))
        return self._sent_heads[cap] + body[len(self._head) :]

    def _amended(self, body: bytes, cap: int | None) -> bytes:
        request = msgspec.json.decode(body)
        if self.default_cap:
            for field in TOKEN_CAPS:
                if field in request and (cap or request[field] == NOMINAL_CAP):
                    request[field] = cap or self.cap
        if self.has_attachments:
            attachments.remove_parts(request, attachments.is_empty)
            self._dialect.translate_parts(request)
        self._dialect.amend(request)
        request |= self._cache_options
        return _encode(request)

    def probe(self) -> bytes:
        body = self.single(["ping"] * len(self.names))
        if not self.has_attachments:
            return body
        # A provider would refuse "ping" as a file.
        request = msgspec.json.decode(body)
        attachments.remove_parts(request, lambda part: part.get("type") != "text")
        return _encode(request)

    def made_up_texts(self, text: str) -> list[str]:
        """A file's input is left empty, which leaves its part out."""
        form = deepcopy(self._recipe.form)
        attachments.remove_parts(form, lambda part: part.get("type") != "text")
        return [text if name in placeholders(form) else "" for name in self.names]

    def repair(self, body: bytes, answer: str, problem: str) -> bytes:
        """Return a follow-up to `body` that shows the model its invalid answer and asks for a corrected one."""
        request = msgspec.json.decode(body)
        request["messages"] += [
            {"role": "assistant", "content": answer.strip() or "(nothing)"},
            {
                "role": "user",
                "content": f"That answer was not valid: {problem}. Give the corrected JSON and nothing else.",
            },
        ]
        return _encode(request)

    @property
    def cap(self) -> int:
        """The limit on output tokens for a single row."""
        return self.cap_for(1)

    def cap_for(self, rows: int) -> int:
        """Return the limit on output tokens for a call that answers this many rows."""
        if self.default_cap:
            return self.default_cap.for_rows(rows)
        assert self.declared_cap
        # In a pack, each result also carries its id.
        return self.declared_cap if rows == 1 else (self.declared_cap + 16) * rows

    def pack(self, texts_by_id: Mapping[str, Sequence[str]]) -> bytes:
        """Return one body for several rows. Messages without a placeholder are sent once, as is a long opening."""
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
        schema = packed_schema(self._recipe.outputs)
        cap = self.cap_for(len(items))
        return _encode(self._dialect.body(self._recipe.model, self._params, messages, cap, schema))


def _head_of(request: Mapping[str, Any]) -> bytes:
    """Encode a request up to its messages, which come last."""
    return _encode({name: value for name, value in request.items() if name != "messages"})[:-1] + b',"messages":'
