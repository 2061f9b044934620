"""Texts as a student reads them: counts of terms, and an encoder's vectors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from registry.learning.distillation import terms
from registry.learning.distillation.shapes import MAX_TEXT_CHARACTERS
from registry.learning.features import Matrix
from registry.plans.encoders import PinnedEncoder

if TYPE_CHECKING:
    from registry.learning.encoders import Encoder

Floats = NDArray[np.float32]
Positions = NDArray[np.intp]

_ENCODED_AT_ONCE = 2_000
# Runs side by side keep the cores busier than the threads of one run do, but each needs memory of its own.
_MAX_RUNS_AT_ONCE = 4


@dataclass(frozen=True)
class Texts:
    terms: Matrix
    # They have no columns if there is no encoder.
    vectors: Floats

    @classmethod
    def read(cls, texts: Sequence[str], encoder: PinnedEncoder | None, threads: int) -> "Texts":
        return cls(terms.count(texts), encode(texts, encoder, threads))

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, positions: Positions | slice) -> "Texts":
        return Texts(self.terms[positions], self.vectors[positions])

    def __add__(self, other: "Texts") -> "Texts":
        return Texts(sparse.vstack([self.terms, other.terms], format="csr"), np.vstack([self.vectors, other.vectors]))


def encode(texts: Sequence[str], encoder: PinnedEncoder | None, threads: int) -> Floats:
    """Return a vector of length 1 for each text. Raises RowmillError if the encoder cannot be loaded."""
    if encoder is None:
        return np.zeros((len(texts), 0), np.float32)
    vectors = np.empty((len(texts), encoder.dimensions), np.float32)
    for start in range(0, len(texts), _ENCODED_AT_ONCE):
        part = [text[:MAX_TEXT_CHARACTERS] for text in texts[start : start + _ENCODED_AT_ONCE]]
        vectors[start : start + len(part)] = _loaded(encoder, threads).encode(part, truncate=True)
    return of_length_one(vectors)


def of_length_one(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled


@lru_cache(maxsize=2)
def _loaded(encoder: PinnedEncoder, threads: int) -> "Encoder":
    from registry.learning.encoders import Encoder

    threads = threads or os.cpu_count() or 1
    runs = min(threads, _MAX_RUNS_AT_ONCE)
    return Encoder(encoder, threads=threads - runs + 1, runs_at_once=runs)
