"""Scoring a load's pool with the help of its unanswered texts, which a stored student does not have.

The student's guesses give each value the mean of many texts, which is steadier than that of the few answered ones. The
student is fitted again to what those means leave unexplained. Then each text's scores lean towards its neighbours'.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from registry.learning.distillation import fitting
from registry.learning.distillation.fitting import Fit
from registry.learning.distillation.students import Codes, ScoreLayout
from registry.learning.distillation.texts import Floats, Positions, Texts, of_length_one
from registry.learning.features import Matrix

# The weight of the nearest mean in a score, how sharply that mean is preferred, and the weight of its terms.
_MEAN_SHARE, _MEAN_SHARPNESS, _TERM_WEIGHT = 0.7, 10.0, 2.0
NEIGHBOURS = 8
_NEIGHBOUR_SHARE, _NEIGHBOUR_SHARPNESS = 1 / 3, 10.0
_COMPARED_AT_ONCE = 500


@dataclass(frozen=True)
class Neighbours:
    """Each text's nearest texts, with weights that add up to 1. Without an encoder, a text is its own neighbour."""

    positions: Positions
    weights: Floats

    @classmethod
    def among(cls, vectors: Floats) -> "Neighbours":
        if not vectors.size or len(vectors) <= NEIGHBOURS:
            return cls(np.arange(len(vectors))[:, None], np.ones((len(vectors), 1), np.float32))
        centred = of_length_one(vectors - vectors.mean(axis=0))
        positions, likenesses = np.empty((len(vectors), NEIGHBOURS), np.intp), []
        for start in range(0, len(vectors), _COMPARED_AT_ONCE):
            rows = slice(start, start + _COMPARED_AT_ONCE)
            products = centred[rows] @ centred.T
            np.fill_diagonal(products[:, start:], -1)
            positions[rows] = np.argpartition(-products, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
            likenesses.append(np.take_along_axis(products, positions[rows], axis=1))
        return cls(positions, special.softmax(_NEIGHBOUR_SHARPNESS * np.vstack(likenesses), axis=1))

    def means(self, scores: Floats) -> Floats:
        means = np.zeros((len(self.positions), scores.shape[1]), np.float32)
        for positions, weights in zip(self.positions.T, self.weights.T, strict=True):
            means += weights[:, None] * scores[positions]
        return means


def improved(
    layout: ScoreLayout, fit: Fit, texts: Texts, scores: Floats, trained_on: Positions, neighbours: Neighbours
) -> Floats:
    """Improve the student's `scores`. The texts with `neighbours` come first, and only their scores are returned."""
    codes, targets = layout.best(scores), layout.targets(fit.codes)
    codes[trained_on] = fit.codes
    by_means = _MEAN_SHARE * _nearest_means(layout, texts, codes)
    scores = by_means + fit.weights_for(targets - by_means[trained_on]).scores(texts)
    scores[trained_on] = targets
    return (1 - _NEIGHBOUR_SHARE) * scores[: len(neighbours.positions)] + _NEIGHBOUR_SHARE * neighbours.means(scores)


def _nearest_means(layout: ScoreLayout, texts: Texts, codes: Codes) -> Floats:
    """For each output, share 1 among its values by how near their texts' mean is."""
    members = sparse.csr_matrix(layout.targets(codes))
    counts = np.bincount(members.indices, minlength=layout.width).astype(np.float32)
    shares = sparse.csr_matrix(members.multiply(1 / np.maximum(counts, 1)))
    weighting = fitting.unfitted(texts, layout.width)
    nearness = _TERM_WEIGHT * _nearness(weighting.weighted_terms(texts), shares)
    # A text's rare terms would otherwise hold it to whatever was first guessed for it.
    nearness -= _TERM_WEIGHT * shares.toarray()
    nearness += _nearness(of_length_one(texts.vectors - weighting.centre), shares)
    nearness[:, counts == 0] = -np.inf
    return np.hstack([special.softmax(_MEAN_SHARPNESS * part, axis=1) for part in layout.by_output(nearness)])


def _nearness(rows: Matrix, shares: Matrix) -> Floats:
    """Minus half the squared distance from each row to each mean, apart from a constant for each row."""
    means = rows.T @ shares
    means = means.toarray() if sparse.issparse(means) else means
    nearness: Floats = rows @ means - (means**2).sum(axis=0) / 2
    return nearness
