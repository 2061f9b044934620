"""Training a student by kernel ridge regression, which has no iterations and one solution."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from registry.learning.distillation import terms
from registry.learning.distillation.students import Codes, Scoreboard, Weights
from registry.learning.distillation.texts import Floats, Positions, Texts
from registry.learning.features import Matrix

# Memory grows with the square of the training rows, and time with the cube.
MAX_TRAINING_ROWS = 5_000
_MAX_TERMS, _MAX_TERM_WEIGHTS = 100_000, 5_000_000
# The weight of the terms beside the encoder's vectors, and the penalty on large weights.
_TERM_SHARE, _PENALTY = 0.5, 0.1
# Multiplying the commonest terms as a dense matrix is many times faster.
_DENSE_TERMS = 600


@dataclass(frozen=True)
class Fit:
    weights: Weights
    codes: Codes
    # The scores that each training row would get from a student trained on all the others.
    left_out_scores: Floats


def fit(board: Scoreboard, texts: Texts, codes: Codes) -> Fit:
    """Train on texts and their answers' codes. Of too many rows, the later ones of each answer are kept."""
    kept = _kept(codes)
    texts, codes = texts[kept], codes[kept]
    weights = _unfitted(texts, board.width)
    weighted = weights.weighted_terms(texts)
    kernel = _products(weighted)
    kernel *= _TERM_SHARE
    if weights.centre.size:
        kernel += weights.similarities(texts)
    kernel[np.diag_indices_from(kernel)] += _PENALTY
    targets = np.zeros((len(texts), board.width), np.float32)
    targets[np.arange(len(texts))[:, None], codes + board.starts] = 1
    factor = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    inverse, _ = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)
    solution = inverse.T @ (inverse @ targets)
    weights.term_weights = _TERM_SHARE * (weighted.T @ solution)
    weights.support_weights = solution if weights.centre.size else solution[:0]
    return Fit(weights, codes, targets - solution / np.einsum("ij,ij->j", inverse, inverse)[:, None])


def _kept(codes: Codes) -> Positions:
    """Drop the earliest rows of the commonest answers, so that a rare answer keeps all its rows."""
    groups = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort((-np.arange(len(codes)), groups))
    ranks = np.arange(len(codes)) - np.searchsorted(groups[order], groups[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:MAX_TRAINING_ROWS]])


def _unfitted(texts: Texts, width: int) -> Weights:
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
