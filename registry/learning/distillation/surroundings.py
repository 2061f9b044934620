"""What the texts around a text say about the chance that the student's answer to it is wrong.

The lead alone finds the rows between two values. After a few rounds those are answered, and most mistakes that are
left have a large lead. They are still more frequent near other answers, and among the answers that took many calls.
"""

import numpy as np

from registry.learning.distillation.fitting import Fit
from registry.learning.distillation.pool_scores import Neighbours
from registry.learning.distillation.students import Codes, ScoreLayout
from registry.learning.distillation.texts import Floats, Positions, Texts, of_length_one

# The lead that each is worth: agreement with the neighbours, the cosine to the nearest training row that has another
# answer, and the logarithm of an answer's training rows for each of its texts.
_AGREEMENT, _NEAR_OTHER, _OFTEN_ASKED = 0.2, -0.8, -0.2
# Agreement reaches to the neighbours of the neighbours, and so on for this many steps.
_STEPS = 3
_COMPARED_AT_ONCE = 2_000


def extra_leads(layout: ScoreLayout, fit: Fit, texts: Texts, codes: Codes, neighbours: Neighbours) -> Floats:
    """Return what to add to the lead of each text's answer in `codes`. It is nothing without an encoder."""
    if not fit.weights.centre.size:
        return np.zeros(len(texts), np.float32)
    votes = layout.targets(codes)
    for _ in range(_STEPS):
        votes = neighbours.means(votes)
    numbers = np.unique(np.vstack([codes, fit.codes]), axis=0, return_inverse=True)[1].ravel()
    given, taught = numbers[: len(codes)], numbers[len(codes) :]
    asked = (1 + np.bincount(taught, minlength=len(numbers))[given]) / (1 + np.bincount(given)[given])
    extra = (
        _AGREEMENT * layout.leads(votes, codes)
        + _NEAR_OTHER * _nearest_other(fit, texts, given, taught)
        + _OFTEN_ASKED * np.log(asked)
    )
    return extra.astype(np.float32)


def _nearest_other(fit: Fit, texts: Texts, given: Positions, taught: Positions) -> Floats:
    centre = texts.vectors.mean(axis=0)
    supports, cosines = of_length_one(fit.weights.supports - centre), np.empty(len(texts), np.float32)
    for start in range(0, len(texts), _COMPARED_AT_ONCE):
        rows = slice(start, start + _COMPARED_AT_ONCE)
        products = of_length_one(texts.vectors[rows] - centre) @ supports.T
        products[given[rows, None] == taught] = -1
        cosines[rows] = products.max(axis=1)
    return cosines
