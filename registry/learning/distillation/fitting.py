"""Training a student by kernel ridge regression, which has no iterations and one solution."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from registry.learning.distillation import terms
from registry.learning.distillation.students import Codes, ScoreLayout, Weights
from registry.learning.distillation.texts import Floats, Positions, Texts
from registry.learning.features import Matrix

# Memory grows with the square of the training rows, and time with the cube.
MAX_TRAINING_ROWS = 5_000
_MAX_TERMS, _MAX_TERM_WEIGHTS = 100_000, 5_000_000
# The weight of the terms beside the encoder's vectors, and the penalty on large weights.
_TERM_SHARE, _PENALTY = 0.5, 0.1
# Multiplying the commonest terms as a dense matrix is many times faster.
_DENSE_TERMS = 600


class Fit:
    """A student trained on texts and their answers' codes."""

    def __init__(self, layout: ScoreLayout, texts: Texts, codes: Codes) -> None:
        # The positions of the rows that it was trained on, which are all of them unless they are too many.
        self.kept = _kept(codes)
        texts, self.codes = texts[self.kept], codes[self.kept]
        self._unfitted = unfitted(texts, layout.width)
        self._terms = self._unfitted.weighted_terms(texts)
        kernel = _products(self._terms)
        kernel *= _TERM_SHARE
        if self._unfitted.centre.size:
            kernel += self._unfitted.similarities(texts)
        kernel[np.diag_indices_from(kernel)] += _PENALTY
        self._factor = linalg.cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        self.weights = self.weights_for(layout.targets(self.codes))

    def weights_for(self, targets: Floats) -> Weights:
        """Return the weights that give the training rows about these scores."""
        solution = linalg.cho_solve(self._factor, targets, check_finite=False)
        return replace(
            self._unfitted,
            term_weights=_TERM_SHARE * (self._terms.T @ solution),
            support_weights=solution if self._unfitted.centre.size else solution[:0],
        )


def _kept(codes: Codes) -> Positions:
    """Drop the earliest rows of the commonest answers, so that a rare answer keeps all its rows."""
    groups = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort((-np.arange(len(codes)), groups))
    ranks = np.arange(len(codes)) - np.searchsorted(groups[order], groups[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:MAX_TRAINING_ROWS]])


def unfitted(texts: Texts, width: int) -> Weights:
    """Return the weighting of terms and the centre that follow from the texts alone."""
    frequencies = np.bincount(texts.terms.indices, minlength=terms.BUCKETS)
    buckets = np.flatnonzero(frequencies)
    buckets = buckets[np.argsort(-frequencies[buckets], kind="stable")[: min(_MAX_TERMS, _MAX_TERM_WEIGHTS // width)]]
    rarities = 1 + np.log((1 + len(texts)) / (1 + np.append(frequencies[buckets], 0)), dtype=np.float32)
    nothing = np.zeros((0, width), np.float32)
    return Weights(buckets, rarities, nothing, texts.vectors.mean(axis=0), texts.vectors, nothing)


def _products(weighted: Matrix) -> Floats:
    """The inner products of all pairs of rows. The columns are in falling order of frequency."""
    common, rare = weighted[:, :_DENSE_TERMS].toarray(), weighted[:, _DENSE_TERMS:]
    products: Floats = common @ common.T
    products += (rare @ rare.T).toarray()
    return products
