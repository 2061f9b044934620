"""Forecasting what each tolerance would save, from answers that are stored already.

The stored answers serve as two small tables, on which a load's choice of rows is replayed. The larger a table, the
smaller the share that it needs, and the two sizes say how fast that share falls.
"""

from collections.abc import Sequence
from itertools import islice
from math import log

import numpy as np
from numpy.typing import NDArray

from registry.learning.distillation import audits, bounds, choosing, fitting, retraining, samples, thresholds
from registry.learning.distillation.shapes import MAX_POOL_TEXTS, MIN_POOL_TEXTS, Example, Forecast, Task
from registry.learning.distillation.students import Codes, ScoreLayout
from registry.learning.distillation.texts import Texts

MAX_EXAMPLES = 3_000
_SMALLER_BY = 3
# The share falls with at most this power of the table's size.
_STEEPEST = 0.6
_ROUNDS = 12

Shares = NDArray[np.float64]


def forecast(
    task: Task, examples: Sequence[Example], table_rows: int, tolerances: Sequence[float]
) -> list[Forecast] | None:
    """Return a forecast for each tolerance, or None if there are too few answers. It is an estimate, and no bound."""
    layout = ScoreLayout(task.outputs)
    distinct = list({row.text: row for row in examples if layout.knows(row.answer)}.values())
    if len(distinct) < MIN_POOL_TEXTS:
        return None
    chosen = np.random.default_rng(task.seed).permutation(len(distinct))[:MAX_EXAMPLES]
    texts, codes = retraining.read_examples(task, [distinct[at] for at in chosen])
    few = len(texts) // _SMALLER_BY
    smaller, larger = _replay(task, texts[:few], codes[:few]), _replay(task, texts, codes)
    return [Forecast(each, _sent_share(each, table_rows, len(texts), smaller, larger)) for each in tolerances]


def _replay(task: Task, texts: Texts, codes: Codes) -> Shares:
    """Return the share of rows that differ after each of _ROUNDS equal rounds, which ask about all rows in the end."""
    layout, rows = ScoreLayout(task.outputs), len(texts)
    names, name_codes = retraining.read_examples(task, retraining.names_as_examples(task))
    asked, differing = np.arange(rows // _ROUNDS), []
    for done in range(1, _ROUNDS):
        fit = fitting.Fit(layout, names + texts[asked], np.vstack([name_codes, codes[asked]]))
        scores, left = fit.weights.scores(texts), np.setdiff1d(np.arange(rows), asked)
        best = layout.best(scores)
        differing.append((best != codes).any(axis=1)[left].sum() / rows)
        order = choosing.in_order(
            fit, texts, layout.leads(scores, best), np.ones(rows, int), left, np.zeros(rows, bool)
        )
        asked = np.append(asked, [*islice(order, rows * (done + 1) // _ROUNDS - len(asked))])
    return np.minimum.accumulate([*differing, 0.0])


def _sent_share(tolerance: float, table_rows: int, examples: int, smaller: Shares, larger: Shares) -> float:
    pool = min(table_rows, MAX_POOL_TEXTS)
    if pool < MIN_POOL_TEXTS:
        return 1.0
    sample = samples.rows_wanted(tolerance, pool, table_rows - pool)
    allowed = bounds.allowed_in_draw(min(sample / pool, 1), int(tolerance * pool), samples.risk_of(table_rows - pool))
    if allowed < 0 or sample > pool / 2:
        return 1.0
    asked = np.arange(_ROUNDS, 0, -1) / _ROUNDS
    of_smaller, of_larger = (np.interp((allowed + 1) / sample, each[::-1], asked) for each in (smaller, larger))
    power = min(max(log(of_smaller / of_larger, _SMALLER_BY), 0), _STEEPEST)
    chosen = float(of_larger * (examples / pool) ** power)
    if chosen > 1 - thresholds.MIN_STUDENT_SHARE:
        return 1.0
    drawn = (sample + audits.rate(tolerance, table_rows) * (table_rows - pool)) / table_rows
    return chosen + (1 - chosen) * drawn
