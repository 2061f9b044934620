"""A trained student: its files, and predicting with it.

A student scores every value of every output. A score is a weighted sum of the text's terms, plus a weighted sum of its
similarities to the training rows' vectors. Its confidence grows with the lead of the best value over the second best.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy import sparse

from registry.errors import RowmillError
from registry.learning.distillation import terms
from registry.learning.distillation.shapes import Answer, Output, StudentFiles
from registry.learning.distillation.texts import Floats, Positions, Texts, of_length_one
from registry.learning.features import Matrix
from registry.plans.encoders import PinnedEncoder

FORMAT = 1
_DESCRIPTION = "student.json"
# How fast similarity falls with the angle between two vectors.
_SHARPNESS = 2.0
_SCORED_AT_ONCE = 2_000

# A row for each text and a column for each output, with the position of a value in that output's `values`.
Codes = NDArray[np.intp]


class _Description(Struct, frozen=True):
    format: int
    outputs: list[Output]
    encoder: PinnedEncoder | None


class ScoreLayout:
    """Converts between answers, their codes, and scores, which have a column for each value of each output."""

    def __init__(self, outputs: list[Output]) -> None:
        self.outputs = outputs
        self._codes = [{value: code for code, value in enumerate(output.values)} for output in outputs]
        ends = np.cumsum([len(output.values) for output in outputs])
        self.starts, self.width = np.append(0, ends[:-1]), int(ends[-1])

    def knows(self, answer: Answer) -> bool:
        return all(value in codes for value, codes in zip(answer, self._codes, strict=True))

    def codes(self, answers: Sequence[Answer]) -> Codes:
        """A value that its output does not list gets the code -1."""
        rows = [[codes.get(value, -1) for value, codes in zip(answer, self._codes, strict=True)] for answer in answers]
        return np.array(rows, np.intp).reshape(len(answers), len(self.outputs))

    def answers(self, codes: Codes) -> list[Answer]:
        columns = zip(self.outputs, codes.T.tolist(), strict=True)
        return list(zip(*([output.values[code] for code in column] for output, column in columns), strict=True))

    def targets(self, codes: Codes) -> Floats:
        """The scores that a perfect student would give."""
        targets = np.zeros((len(codes), self.width), np.float32)
        targets[np.arange(len(codes))[:, None], codes + self.starts] = 1
        return targets

    def by_output(self, scores: Floats) -> list[Floats]:
        return np.split(scores, self.starts[1:], axis=1)

    def best(self, scores: Floats) -> Codes:
        return np.stack([part.argmax(axis=1) for part in self.by_output(scores)], axis=1)

    def leads(self, scores: Floats, codes: Codes) -> Floats:
        """How far each row's given values are ahead of the best other ones, in the output where that is least."""
        rows, columns = np.arange(len(scores))[:, None], codes + self.starts
        others = scores.copy()
        others[rows, columns] = -1
        leads: Floats = (scores[rows, columns] - np.maximum.reduceat(others, self.starts, axis=1)).min(axis=1)
        return leads


def confidences(leads: Floats) -> list[float]:
    as_floats: list[float] = np.tanh(np.maximum(leads, 0)).tolist()
    return as_floats


@dataclass
class Weights:
    # The hashed terms that the student knows, with their inverse document frequencies. One more follows for all others.
    buckets: Positions
    rarities: Floats
    term_weights: Floats
    # The mean of the training rows' vectors, and those vectors.
    centre: Floats
    supports: Floats
    support_weights: Floats

    def scores(self, texts: Texts) -> Floats:
        scores = np.empty((len(texts), self.term_weights.shape[1]), np.float32)
        for start in range(0, len(texts), _SCORED_AT_ONCE):
            rows = slice(start, start + _SCORED_AT_ONCE)
            part = texts[rows]
            scores[rows] = self.weighted_terms(part) @ self.term_weights
            if self.centre.size:
                scores[rows] += self.similarities(part) @ self.support_weights
        return scores

    def weighted_terms(self, texts: Texts) -> Matrix:
        """TF-IDF. Unknown terms count towards a row's length, so a text of a new kind gets low scores."""
        counts = texts.terms
        columns = self._columns[counts.indices]
        values = counts.data * self.rarities[columns]
        rows = np.repeat(np.arange(len(texts)), np.diff(counts.indptr))
        values /= np.sqrt(np.bincount(rows, values**2)).astype(np.float32)[rows]
        return sparse.csr_matrix((values, columns, counts.indptr), (len(texts), len(self.rarities)))[:, :-1]

    def similarities(self, texts: Texts) -> Floats:
        products: Floats = (_SHARPNESS * of_length_one(texts.vectors - self.centre)) @ self._centred_supports.T
        products -= _SHARPNESS
        return np.exp(products, out=products)

    @cached_property
    def _centred_supports(self) -> Floats:
        return of_length_one(self.supports - self.centre)

    @cached_property
    def _columns(self) -> NDArray[np.int32]:
        columns = np.full(terms.BUCKETS, len(self.buckets), np.int32)
        columns[self.buckets] = np.arange(len(self.buckets))
        return columns


def files_of(weights: Weights, outputs: list[Output], encoder: PinnedEncoder | None) -> StudentFiles:
    """Return a student's description, and its arrays in NumPy's format at half precision."""
    files = {_DESCRIPTION: msgspec.json.encode(_Description(FORMAT, outputs, encoder))}
    for field in fields(weights):
        array, file = getattr(weights, field.name), io.BytesIO()
        np.save(file, array.astype(np.float16 if array.dtype.kind == "f" else np.int32), allow_pickle=False)
        files[f"{field.name}.npy"] = file.getvalue()
    return files


class Student:
    """A loaded student. Raises RowmillError if it has another format, or if its encoder cannot be loaded."""

    def __init__(self, files: Mapping[str, bytes], *, threads: int = 1) -> None:
        description = msgspec.json.decode(files[_DESCRIPTION], type=_Description)
        if description.format != FORMAT:
            raise RowmillError("the student was trained by a newer Rowmill; upgrade this worker")
        arrays = {f.name: np.load(io.BytesIO(files[f"{f.name}.npy"]), allow_pickle=False) for f in fields(Weights)}
        self._weights = Weights(**{k: a.astype(np.float32) if a.dtype.kind == "f" else a for k, a in arrays.items()})
        self._layout, self._encoder, self._threads = ScoreLayout(description.outputs), description.encoder, threads

    def predict(self, texts: Sequence[str]) -> list[tuple[Answer, float]]:
        """Return each text's answer, and a confidence from 0 to 1. It ranks rows, and is no probability."""
        return self.predict_read(Texts.read(texts, self._encoder, self._threads))

    def predict_read(self, texts: Texts) -> list[tuple[Answer, float]]:
        scores = self._weights.scores(texts)
        codes = self._layout.best(scores)
        return list(zip(self._layout.answers(codes), confidences(self._layout.leads(scores, codes)), strict=True))
