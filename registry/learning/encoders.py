"""Running a pretrained encoder with ONNX Runtime. Import this only where the extra `ml` is known to be installed."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer, Truncation

from registry.errors import RowmillError
from registry.learning import encoder_files, sessions
from registry.plans.encoders import PinnedEncoder, Pooling

# The tokens of one run, padding included. Larger runs are no faster on a CPU, and attention's memory grows with them.
_TOKENS_PER_RUN = 1024
# Starting another run costs about as much as this many tokens.
_PADDING_PER_RUN = 24

Vectors = NDArray[np.float32]


class TooLong(RowmillError):
    """A text has more tokens than the model was made for."""


class TokenCounter:
    """An encoder's tokenizer, without the model. It may be used from several threads."""

    def __init__(self, pinned: PinnedEncoder) -> None:
        self._pinned = pinned
        path = encoder_files.fetch(pinned, encoder_files.TOKENIZER)
        try:
            self._tokenizer = Tokenizer.from_file(path).compile()
        except (ValueError, OSError) as error:
            raise RowmillError(f"the tokenizer of {pinned.source} cannot be read: {error}") from None

    def count(self, text: str) -> int:
        """Return a text's tokens, with the special tokens around it."""
        return len(self._tokenizer.encode(self._cased(text), padding=None, truncation=None))

    def encode(self, texts: Sequence[str], *, truncate: bool) -> list[Encoding]:
        truncation = Truncation(max_length=self._pinned.max_tokens) if truncate else None
        return self._tokenizer.encode_batch([self._cased(text) for text in texts], padding=None, truncation=truncation)

    def _cased(self, text: str) -> str:
        return text.lower() if self._pinned.lowercases else text


class Encoder:
    """A loaded model. Raises RowmillError if it cannot be downloaded or read. With `threads=0` a run uses every core.

    Each of `runs_at_once` has a thread of its own, and they share the other `threads - 1`.
    """

    def __init__(self, pinned: PinnedEncoder, *, threads: int = 0, runs_at_once: int = 1) -> None:
        self.pinned = pinned
        self._map: Callable[..., Iterator[Vectors]] = map
        if runs_at_once > 1:
            self._map = ThreadPoolExecutor(runs_at_once).map
        self._tokenizer = TokenCounter(pinned)
        path = encoder_files.fetch_weights(pinned)
        self._session = sessions.load(str(path), f"{pinned.weights} of {pinned.source}", threads)
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        if unknown := set(self._inputs) - {"input_ids", "attention_mask", "token_type_ids", "position_ids"}:
            raise RowmillError(f"{pinned.source} is no text encoder: it takes the input {min(unknown)}")

    def encode(self, texts: Sequence[str], *, truncate: bool = False) -> Vectors:
        """Return a row for each text. Raises TooLong, unless `truncate` allows reading only a long text's start."""
        encodings = self._tokenizer.encode(texts, truncate=truncate)
        lengths = [len(encoding) for encoding in encodings]
        if (longest := max(lengths, default=0)) > self.pinned.max_tokens:
            raise TooLong(f"a text has {longest:,} tokens, and the model takes {self.pinned.max_tokens:,}")
        vectors = np.empty((len(texts), self.pinned.dimensions), np.float32)
        runs = list(_runs(lengths))
        results = self._map(self._run, [[encodings[position] for position in run] for run in runs])
        for positions, result in zip(runs, results, strict=True):
            vectors[positions] = result
        if self.pinned.normalizes:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def _run(self, encodings: list[Encoding]) -> Vectors:
        lengths = np.array([len(encoding) for encoding in encodings])
        columns = np.arange(lengths.max(), dtype=np.int64)
        mask = columns < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = [id_ for encoding in encodings for id_ in encoding.ids]
        inputs = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.tile(columns, (len(ids), 1)),
        }
        output: Vectors = self._session.run([self._output], {name: inputs[name] for name in self._inputs})[0]
        if output.shape[-1] != self.pinned.dimensions:
            raise RowmillError(f"{self.pinned.source} is no text encoder: its output does not have its hidden size")
        # Some exports include the pooling.
        return output if output.ndim == 2 else pool(output, mask, self.pinned.pooling)


def _runs(lengths: list[int]) -> Iterator[list[int]]:
    """Divide the texts' positions into runs of similar length, so that little is spent on padding."""
    run: list[int] = []
    tokens = 0
    for position in sorted(range(len(lengths)), key=lengths.__getitem__):
        padded = len(run) * lengths[position]
        if run and (padded + lengths[position] > _TOKENS_PER_RUN or padded - tokens > _PADDING_PER_RUN):
            yield run
            run, tokens = [], 0
        run.append(position)
        tokens += lengths[position]
    if run:
        yield run


def pool(tokens: Vectors, mask: NDArray[np.bool_], pooling: Pooling) -> Vectors:
    """Reduce the vectors of each text's tokens to one vector. `mask` is false for the padding at a text's end."""
    lengths = mask.sum(axis=1)
    pooled: Vectors
    if pooling == "cls":
        pooled = tokens[:, 0]
    elif pooling == "last":
        pooled = tokens[np.arange(len(tokens)), lengths - 1]
    elif pooling == "max":
        pooled = np.where(mask[:, :, None], tokens, -np.inf).max(axis=1)
    else:
        sums = np.einsum("btd,bt->bd", tokens, mask.astype(np.float32))
        pooled = sums / (lengths if pooling == "mean" else np.sqrt(lengths))[:, None]
    return pooled
