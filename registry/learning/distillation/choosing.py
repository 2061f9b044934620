"""Choosing the rows to ask the model about: those that the student is least sure of, but not many of one kind."""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from registry.learning.distillation.fitting import Fit
from registry.learning.distillation.texts import Floats, Positions, Texts, of_length_one

# The odds of a mistake fall by a factor of about e with this much more lead.
_LEAD_PER_LOG_ODDS = 0.12
# The lead that a row is credited with for being just like one that the round has chosen already.
_LEAD_IF_ALIKE = 0.3
_SKETCH_COLUMNS = 256


def in_order(
    fit: Fit,
    texts: Texts,
    leads: Floats,
    copies: NDArray[np.int64],
    open_rows: Positions,
    is_held_out: NDArray[np.bool_],
) -> Iterator[int]:
    """Yield the open rows, the most useful first. Whether a row is held out matters only once it has been yielded."""
    sketches = _sketches(fit, texts)
    priorities = leads - _LEAD_PER_LOG_ODDS * np.log(np.maximum(copies, 1))
    chosen, count = np.empty_like(sketches), 0
    # A row's priority only gets worse as rows are chosen, so it is brought up to date when the row comes to the top.
    heap = [
        (priority, row, 0) for priority, row in zip(priorities[open_rows].tolist(), open_rows.tolist(), strict=True)
    ]
    heapq.heapify(heap)
    while heap:
        priority, row, compared = heapq.heappop(heap)
        if compared < count:
            likeness = float((chosen[compared:count] @ sketches[row]).max())
            heapq.heappush(heap, (max(priority, priorities[row] + _LEAD_IF_ALIKE * likeness), row, count))
            continue
        yield row
        if not is_held_out[row]:
            chosen[count] = sketches[row]
            count += 1


def _sketches(fit: Fit, texts: Texts) -> Floats:
    """Short vectors whose inner products say how alike two texts are."""
    if fit.weights.centre.size:
        return of_length_one(texts.vectors - fit.weights.centre)
    weighted = fit.weights.weighted_terms(texts)
    signs = np.where(weighted.indices // _SKETCH_COLUMNS % 2, -weighted.data, weighted.data)
    folded = sparse.csr_matrix(
        (signs, weighted.indices % _SKETCH_COLUMNS, weighted.indptr), (len(texts), _SKETCH_COLUMNS)
    )
    return of_length_one(folded.toarray())
