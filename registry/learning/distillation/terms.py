"""Counting a text's terms: its words, its pairs of words, and the runs of characters at its start.

Terms are hashed, so no vocabulary is fitted, and a script without spaces needs no tokenizer. Stored students depend on
these hashes: a change here needs a new `students.FORMAT`.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from registry.learning.distillation.shapes import MAX_TEXT_CHARACTERS
from registry.learning.features import Matrix

_BITS = 20
BUCKETS = 1 << _BITS

_RUN_LENGTHS = (3, 4)
# Runs tell forms and misspellings of a word apart. A long text has enough words without them.
_CHARACTERS_WITH_RUNS = 300
_WORD_WEIGHT = 1.5
_TEXTS_AT_ONCE = 500
_BASE, _MIXER = 0x100000001B3, np.uint64(0x9E3779B97F4A7C15)
_find_words = re.compile(r"[^\W_]+|[^\w\s]").findall

Positions = NDArray[np.intp]


def count(texts: Sequence[str]) -> Matrix:
    """Return a sparse row for each text, with 1 + ln(count) for each term."""
    parts = [_count(texts[start : start + _TEXTS_AT_ONCE]) for start in range(0, len(texts), _TEXTS_AT_ONCE)]
    return sparse.vstack(parts, format="csr") if parts else sparse.csr_matrix((0, BUCKETS), dtype=np.float32)


def _count(texts: Sequence[str]) -> Matrix:
    spaced = [f" {' '.join(_find_words(text[:MAX_TEXT_CHARACTERS].lower()))} " for text in texts]
    characters = np.frombuffer("".join(spaced).encode("utf-32-le", "replace"), np.uint32)
    lengths = np.array([len(text) for text in spaced])
    rows = np.repeat(np.arange(len(texts)), lengths)
    spaces = np.flatnonzero(characters == ord(" "))
    early = np.flatnonzero(np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows] < _CHARACTERS_WITH_RUNS)
    hashes = _SpanHashes(characters)

    def counted(spans: list[tuple[Positions, Positions]]) -> Matrix:
        firsts, lasts = (np.concatenate(ends) for ends in zip(*spans, strict=True))
        within = rows[firsts] == np.append(rows, -1)[np.minimum(lasts, len(rows))]
        firsts, lasts = firsts[within], lasts[within]
        cells, counts = np.unique(rows[firsts] << _BITS | hashes.of(firsts, lasts), return_counts=True)
        values = 1 + np.log(counts, dtype=np.float32)
        return sparse.csr_matrix((values, (cells >> _BITS, cells % BUCKETS)), (len(texts), BUCKETS))

    words = counted([(spaces[:-1], spaces[1:]), (spaces[:-2], spaces[2:])])
    return _WORD_WEIGHT * words + counted([(early, early + length - 1) for length in _RUN_LENGTHS])


class _SpanHashes:
    """Polynomial hashes of any spans of a string, from sums over its prefixes. All arithmetic is modulo 2**64."""

    def __init__(self, characters: NDArray[np.uint32]) -> None:
        powers = np.full(len(characters), _BASE, np.uint64).cumprod()
        self._inverses = np.full(len(characters), pow(_BASE, -1, 1 << 64), np.uint64).cumprod()
        self._sums = np.concatenate([np.zeros(1, np.uint64), (characters * powers).cumsum()])

    def of(self, firsts: Positions, lasts: Positions) -> Positions:
        hashes = (self._sums[lasts + 1] - self._sums[firsts]) * self._inverses[firsts]
        buckets: Positions = (hashes * _MIXER >> np.uint64(64 - _BITS)).astype(np.intp)
        return buckets
