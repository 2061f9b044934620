"""Turning a row's inputs into passages, and passages into the request for their vectors."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgspec

from registry.languages.placeholders import substitute
from registry.plans.encoders import PinnedEncoder
from registry.plans.plan import Plan
from registry.plans.recipes import EmbeddingRecipe
from registry.providers.embeddings import FLOAT_BYTES, EmbeddingApi
from registry.spend.vectors import passage_hash
from registry.transforms.embedding.splitting import Span, Splitter, TokenLimit
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.triage import Request

MAX_PASSAGES = 100_000
# A local model's calls are small, so that live rows and searches do not wait long behind them.
_LOCAL_TEXTS, _LOCAL_BYTES = 128, 64_000
# Until a model's first reply, memory is set aside for vectors of this length.
_USUAL_DIMENSIONS = 1536
# What Python's objects take for a passage, beside its text.
_BYTES_PER_PASSAGE = 300
# A long text is read again for each call that it needs, so the passages of the last few are remembered.
_LONG_CHARACTERS, _REMEMBERED_TEXTS = 200_000, 16

_encode = msgspec.json.encode


class Passage(NamedTuple):
    hash: str
    text: str


class PassageRequest(Request, kw_only=True, gc=False):
    """A row's passages, and those whose vectors its next call asks for."""

    passages: list[Passage]
    # The texts to ask for, by hash.
    wanted: dict[str, str]
    # The hashes of passages that another call is asking for.
    awaited: Sequence[str] = ()
    # Some vectors are missing even after this call, so that the row must be claimed again.
    is_partial: bool = False


@lru_cache(maxsize=8)
def _token_limit(encoder: PinnedEncoder) -> TokenLimit:
    from registry.learning import encoder_files

    encoder_files.require_libraries()
    from registry.learning.encoders import TokenCounter

    return TokenLimit(TokenCounter(encoder).count, encoder.max_tokens)


class PassageRequests(RequestBuilder):
    """A body here is a JSON array of texts. `outgoing` puts it into the provider's envelope.

    Raises RowmillError if a local model's tokenizer cannot be loaded.
    """

    fixed_bytes = len(b"[]")

    def __init__(self, recipe: EmbeddingRecipe, api: EmbeddingApi | None, *, tokens_a_minute: int | None) -> None:
        model = recipe.embedder
        super().__init__(recipe, model.digest.encode())
        self.names = recipe.placeholders
        self.api = api
        self.max_texts, self.max_bytes = (api.max_texts, api.max_bytes) if api else (_LOCAL_TEXTS, _LOCAL_BYTES)
        # No token is shorter than a byte, so such a call fits into any limit on tokens.
        self.max_bytes = min(self.max_bytes, tokens_a_minute or self.max_bytes)
        self._recipe = recipe
        self._is_one_input = len(self.names) == 1 and recipe.text == "{{" + self.names[0] + "}}"
        self._model_number = int(model.digest, 16)
        self._vector_bytes = (model.known_dimensions or _USUAL_DIMENSIONS) * FLOAT_BYTES
        self._token_limit = _token_limit(model.encoder) if model.encoder else None
        self._splitter = Splitter(recipe.split, self._token_limit) if recipe.split else None
        self._remembered: dict[str, list[Span]] = {}

    def passages(self, texts: Sequence[str]) -> list[Passage]:
        """Return the passages of a row with these inputs, which are none if its text is empty. Raises ValueError."""
        if all(not text or text.isspace() for text in texts):
            return []
        if self._is_one_input:
            text = texts[0]
        else:
            text = substitute(self._recipe.text, dict(zip(self.names, texts, strict=True)).__getitem__)
        if self._splitter is None:
            self._require_fitting(text)
            return [Passage(passage_hash(text), text)]
        spans = self._spans(self._splitter, text)
        if len(spans) > MAX_PASSAGES:
            raise ValueError(f"its text has {len(spans):,} passages, and the most is {MAX_PASSAGES:,}; enlarge split")
        return [Passage(passage_hash(piece), piece) for piece in (text[start:end] for start, end in spans)]

    def _require_fitting(self, text: str) -> None:
        # A provider refuses a text that is too long, but a local model would have to be told to cut it.
        if (limit := self._token_limit) and (tokens := limit.count(text)) > limit.most:
            raise ValueError(
                f"its text has {tokens:,} tokens, and {self._recipe.embedder} takes {limit.most:,};"
                f" add split: {{max_tokens: {limit.most}}}"
            )

    def _spans(self, splitter: Splitter, text: str) -> list[Span]:
        if len(text) < _LONG_CHARACTERS:
            return splitter.spans(text)
        key = passage_hash(text)
        spans = self._remembered.get(key) or splitter.spans(text)
        if len(self._remembered) >= _REMEMBERED_TEXTS and key not in self._remembered:
            self._remembered = {}
        self._remembered[key] = spans
        return spans

    def request(self, passages: list[Passage], texts: Sequence[str] | None) -> PassageRequest:
        """Return a request that wants every passage. `ask_for` must narrow it before it is sent."""
        own_bytes = sum([len(passage.text) + _BYTES_PER_PASSAGE for passage in passages])
        extra_bytes = own_bytes + min(len(passages), self.max_texts) * self._vector_bytes
        hash_ = self.with_model(digest_of(passages))
        return PassageRequest(hash_, b"", texts, [], extra_bytes, passages=passages, wanted=dict(passages))

    def texts_per_pack(self, plan: Plan) -> int:
        """A declared `rows_per_call` makes packs smaller. Its default of 1 does not."""
        declared = plan.limits.rows_per_call
        return min(declared, self.max_texts) if declared > 1 else self.max_texts

    def first_call(self, wanted: dict[str, str]) -> dict[str, str]:
        """Return as many of the first texts as one call can hold, and at least one."""
        chosen: dict[str, str] = {}
        size = 0
        for hash_, text in wanted.items():
            size += len(_encode(text)) + 1
            if chosen and (size > self.max_bytes or len(chosen) == self.max_texts):
                break
            chosen[hash_] = text
        return chosen

    def ask_for(self, request: PassageRequest, wanted: dict[str, str]) -> None:
        request.wanted, request.parts, request.body = wanted, len(wanted), self.body_of(wanted.values())

    def body_of(self, texts: Iterable[str]) -> bytes:
        return _encode(list(texts))

    def single(self, texts: Sequence[str]) -> bytes:
        return self.body_of(self.first_call(dict(self.passages(texts))).values())

    def probe(self) -> bytes:
        return self.body_of(["probe"])

    def outgoing(self, body: bytes) -> bytes:
        return self.api.body(body) if self.api else body

    def with_model(self, hash_: str) -> str:
        """Make the hash of a text particular to the model. Doing it twice gives the first hash back."""
        return f"{int(hash_, 16) ^ self._model_number:032x}"

    def result_hash(self, request_hash: str) -> str:
        """The target stores the digest of the passages alone, because its layout tells the model."""
        return self.with_model(request_hash)


def digest_of(passages: Sequence[Passage]) -> str:
    """Identifies a row's passages and their order. The statement `damaged` computes the same."""
    if len(passages) == 1:
        return passages[0].hash
    return sha256(bytes.fromhex("".join([passage.hash for passage in passages]))).hexdigest()[:32]
