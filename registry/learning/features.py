"""Applying fitted preprocessing: columns become a matrix with a row for each row. This needs the extra `ml`."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from scipy import sparse

from registry.errors import counted
from registry.learning import specs, values
from registry.learning.specs import Preprocessing
from registry.learning.values import Floats, Values

F = TypeVar("F", bound=specs.FittedFeature)
# An array, or a sparse matrix in CSR form.
Matrix = Any

_find_words = re.compile(specs.WORD_PATTERN).findall
_TEXTS_AT_ONCE = 1000


@dataclass
class Findings:
    """What was wrong or unusual in the rows."""

    # Why a row is unusable, by its position.
    faults: dict[int, str] = field(default_factory=dict)
    # For each column, the positions of the rows with a category that training did not see.
    unseen: dict[str, list[int]] = field(default_factory=dict)

    def add(self, other: "Findings", offset: int) -> None:
        """Add the findings for rows that start at the position `offset`."""
        self.faults |= {offset + position: fault for position, fault in other.faults.items()}
        for column, positions in other.unseen.items():
            self.unseen.setdefault(column, []).extend(offset + position for position in positions)


def terms_of(text: str, ngrams: int) -> list[str]:
    words = _find_words(text.lower())
    shifted = [words[start:] for start in range(ngrams)]
    return words + [" ".join(run) for count in range(2, ngrams + 1) for run in zip(*shifted[:count], strict=False)]


class _Applier(Generic[F]):
    """Computes one feature's numbers. The faults that it finds are phrases that follow the column's name."""

    def __init__(self, feature: F, threads: int) -> None:
        self.feature, self.threads = feature, threads

    def nulls(self, column: Values) -> list[int]:
        return [position for position, value in enumerate(column) if value is None]

    def apply(self, column: Values, found: Findings) -> Matrix:
        raise NotImplementedError

    def _by_row(self, column: Values, found: Findings, compute: Callable[[Any], Any]) -> Floats:
        block = np.zeros((len(column), self.feature.width))
        for position, numbers in values.readable(column, compute, found.faults):
            block[position] = numbers
        return block


class _Number(_Applier[specs.Number]):
    def nulls(self, column: Values) -> list[int]:
        # `apply` finds them at no extra cost.
        return []

    def apply(self, column: Values, found: Findings) -> Matrix:
        feature, is_time = self.feature, self.feature.reads == "time"
        numbers = values.numbers(column, are_times=is_time)
        with np.errstate(over="ignore"):
            scaled = (numbers - feature.offset) / feature.scale
        if (odd := np.flatnonzero(~(abs(scaled) <= values.LARGEST))).size:
            scaled[odd] = (feature.fill - feature.offset) / feature.scale
            is_null = np.isnan(numbers[odd])
            fault = "is no date or time" if is_time else "is no finite number, or is too large"
            found.faults |= dict.fromkeys(odd[~is_null].tolist(), fault)
            if not feature.allows_null:
                found.faults |= dict.fromkeys(odd[is_null].tolist(), "is NULL")
        return scaled[:, None]


class _Category(_Applier[specs.Category]):
    @cached_property
    def _positions(self) -> dict[str | None, int]:
        return {value: position for position, value in enumerate(self.feature.values)}

    def apply(self, column: Values, found: Findings) -> Matrix:
        texts = (None if value is None else values.text(value) for value in column)
        codes = np.fromiter((self._positions.get(text, -1) for text in texts), np.int32, len(column))
        is_known = codes >= 0
        if unseen := [position for position in np.flatnonzero(~is_known).tolist() if column[position] is not None]:
            found.unseen[self.feature.column] = unseen
        if self.feature.is_ordinal:
            return codes.astype(np.float64)[:, None]
        starts = np.concatenate([[0], is_known.cumsum()])
        return sparse.csr_matrix((np.ones(starts[-1]), codes[is_known], starts), (len(column), self.feature.width))


class _Words(_Applier[specs.Words]):
    @cached_property
    def _vocabulary(self) -> tuple[dict[str, int], Floats]:
        return {term: position for position, term in enumerate(self.feature.terms)}, np.array(self.feature.idf)

    def apply(self, column: Values, found: Findings) -> Matrix:
        positions, idf = self._vocabulary
        terms: list[int] = []
        counts: list[int] = []
        starts = [0]
        for value in column:
            text = "" if value is None else values.text(value)
            counted = Counter(positions[term] for term in terms_of(text, self.feature.ngrams) if term in positions)
            terms += counted
            counts += counted.values()
            starts.append(len(terms))
        weights = (1 + np.log(counts)) * idf[terms]
        rows = np.repeat(np.arange(len(column)), np.diff(starts))
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        matrix = sparse.csr_matrix((weights, terms, starts), (len(column), self.feature.width))
        matrix.sort_indices()
        return matrix


class _EncodedText(_Applier[specs.EncodedText]):
    def __init__(self, feature: specs.EncodedText, threads: int) -> None:
        from registry.learning.encoders import Encoder

        super().__init__(feature, threads)
        self._encoder = Encoder(feature.encoder, threads=threads)

    def apply(self, column: Values, found: Findings) -> Matrix:
        block = np.zeros((len(column), self.feature.width))
        positions = [position for position, value in enumerate(column) if value is not None]
        for start in range(0, len(positions), _TEXTS_AT_ONCE):
            part = positions[start : start + _TEXTS_AT_ONCE]
            block[part] = self._encoder.encode([values.text(column[position]) for position in part], truncate=True)
        return block


class _Pixels(_Applier[specs.Pixels]):
    def apply(self, column: Values, found: Findings) -> Matrix:
        from registry.learning.images import pixels

        size, is_grey = self.feature.size, self.feature.is_grey
        return self._by_row(column, found, lambda value: pixels(values.image(value), size, is_grey=is_grey).ravel())


class _EncodedImage(_Applier[specs.EncodedImage]):
    def __init__(self, feature: specs.EncodedImage, threads: int) -> None:
        from registry.learning.images import ImageEncoder

        super().__init__(feature, threads)
        self._encoder = ImageEncoder(feature.encoder, threads=threads)

    def apply(self, column: Values, found: Findings) -> Matrix:
        return self._by_row(column, found, lambda value: self._encoder.encode(values.image(value)))


class _Vector(_Applier[specs.Vector]):
    def apply(self, column: Values, found: Findings) -> Matrix:
        return self._by_row(column, found, self._read)

    def _read(self, value: Any) -> Floats:
        if len(vector := values.vector(value)) != self.feature.width:
            raise ValueError(f"has {counted(len(vector), 'number')} instead of {self.feature.width:,}")
        return vector


_APPLIERS: dict[type[specs.FittedFeature], type[_Applier[Any]]] = {
    specs.Number: _Number,
    specs.Time: _Number,
    specs.Category: _Category,
    specs.Words: _Words,
    specs.EncodedText: _EncodedText,
    specs.Pixels: _Pixels,
    specs.EncodedImage: _EncodedImage,
    specs.Vector: _Vector,
}


class Preprocessor:
    """Fitted preprocessing, with its encoders loaded. Raises RowmillError if an encoder cannot be loaded."""

    def __init__(self, preprocessing: Preprocessing, *, threads: int = 0) -> None:
        self.spec = preprocessing
        self._appliers = [_APPLIERS[type(feature)](feature, threads) for feature in preprocessing.features]

    def blocks(self, columns: Mapping[str, Values]) -> tuple[list[Matrix], Findings]:
        """Return each feature's numbers. An unusable row keeps its place, with numbers that mean nothing."""
        blocks, findings = [], Findings()
        for applier in self._appliers:
            name, found = applier.feature.column, Findings(unseen=findings.unseen)
            blocks.append(applier.apply(columns[name], found))
            if not applier.feature.allows_null:
                found.faults |= dict.fromkeys(applier.nulls(columns[name]), "is NULL")
            for position, fault in found.faults.items():
                findings.faults.setdefault(position, f"{name} {fault}")
        return blocks, findings


def dense(blocks: list[Matrix], dtype: type[np.floating[Any]] = np.float64) -> Matrix:
    """Join the features' numbers in one array."""
    return np.concatenate([b.astype(dtype).toarray() if sparse.issparse(b) else b for b in blocks], 1, dtype=dtype)
