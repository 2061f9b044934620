"""Building and hashing the request of one row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256

from registry.db.statements import as_json, literal
from registry.plans.recipes import PerRowRecipe


class RequestBuilder(ABC):
    """Turns a row's inputs into the body of its request. Rows whose bodies are equal share one answer.

    The hash must cover all that decides the answer. What the body leaves out goes into `identity`.
    """

    # The names of the texts that `single` takes.
    names: list[str]
    # The size of a body apart from its row.
    fixed_bytes = 0

    def __init__(self, recipe: PerRowRecipe, identity: bytes = b"") -> None:
        self._provider = recipe.provider.encode() + b"\0"
        self._hash_prefix = self._provider + identity
        self._refinements = as_json([output.jsonata for output in recipe.outputs])
        self._is_refined = any(output.jsonata for output in recipe.outputs)

    @abstractmethod
    def single(self, texts: Sequence[str]) -> bytes:
        """Return the body for a single row. `texts` holds the inputs' values, in the order of `names`."""

    @abstractmethod
    def probe(self) -> bytes:
        """Return a request that holds no row's data. If this request fails, no row is to blame."""

    def made_up_texts(self, text: str) -> list[str]:
        """Return the texts of a row that does not exist, with `text` in each input that can hold it."""
        return [text] * len(self.names)

    def outgoing(self, body: bytes) -> bytes:
        """Return the bytes to send for any body that this class built, whether it goes live or in a batch."""
        return body

    @cached_property
    def digest(self) -> str:
        """Identifies the recipe and its provider, apart from any row."""
        return self.hash(self.probe())

    def hash(self, body: bytes) -> str:
        """Return the hash under which the answer to this body is stored."""
        return sha256(self._hash_prefix + body).hexdigest()[:32]

    def result_hash(self, request_hash: str) -> str:
        """Return the hash that the target stores in `_request_hash`.

        It also covers the refinements, so editing one makes rows stale although it costs no call.
        """
        if not self._is_refined:
            return request_hash
        return sha256(self._provider + (request_hash + self._refinements).encode()).hexdigest()[:32]


def result_hash_sql(request_hash: str, provider: str, refinements: Sequence[str | None]) -> str:
    """Return SQL that computes `RequestBuilder.result_hash`.

    `request_hash` is SQL for a uuid, and `refinements` holds each output's JSONata.
    """
    if not any(refinements):
        return request_hash
    prefix, suffix = (provider.encode() + b"\0").hex(), as_json(refinements).encode().hex()
    text = f"convert_to(encode(uuid_send({request_hash}), 'hex'), 'UTF8')"
    hashed = f"decode({literal(prefix)}, 'hex') || {text} || decode({literal(suffix)}, 'hex')"
    return f"left(encode(sha256({hashed}), 'hex'), 32)::uuid"


class JsonRequests(RequestBuilder):
    """Builds requests for a recipe that `takes_json_inputs`: an object of the row's inputs, on one line."""

    def __init__(self, recipe: PerRowRecipe, identity: bytes) -> None:
        super().__init__(recipe, identity)
        self.names = recipe.placeholders
        self._format = "{" + ",".join(f"{as_json(name).replace('%', '%%')}:%s" for name in self.names) + "}"
        self.fixed_bytes = len(self._format)

    def single(self, texts: Sequence[str]) -> bytes:
        # A column of type json keeps the line breaks between its values.
        return (self._format % tuple(texts)).replace("\n", " ").encode()

    def probe(self) -> bytes:
        return b""
