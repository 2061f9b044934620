"""Training a student on stored answers, and certifying it for live rows."""

from collections.abc import Sequence

import numpy as np

from registry.learning.distillation import fitting, students, thresholds
from registry.learning.distillation.shapes import Answer, Audit, Certified, Example, Task, Uncertified
from registry.learning.distillation.students import Codes, ScoreLayout, Student
from registry.learning.distillation.texts import Positions, Texts

_LEAST_EXAMPLES = 20
# Old examples of a value are dropped if more of the recent rows that they claim have another value.
_MAX_CONTRADICTED = 0.4


def retrain(
    task: Task, examples: Sequence[Example], sample: Sequence[Example], recent: int = 0
) -> Certified | Uncertified:
    """Train on `examples`, of which the last `recent` follow a drift, and certify on a random sample of live rows."""
    layout, held_out = ScoreLayout(task.outputs), {row.text for row in sample}
    usable = [at for at, row in enumerate(examples) if row.text not in held_out and layout.knows(row.answer)]
    if len(usable) < _LEAST_EXAMPLES:
        return Uncertified(f"there are only {len(usable):,} answers to learn from")
    texts, codes = read_examples(task, [examples[at] for at in usable])
    kept = _not_contradicted(layout, texts, codes, old=sum(at < len(examples) - recent for at in usable))
    names, name_codes = read_examples(task, names_as_examples(task))
    fit = fitting.Fit(layout, names + texts[kept], np.vstack([name_codes, codes[kept]]))
    files = students.files_of(fit.weights, task.outputs, task.encoder)
    predictions = Student(files, threads=task.threads).predict([row.text for row in sample])
    certificate = thresholds.certify(task, as_audits(predictions, [row.answer for row in sample]), len(kept))
    return certificate if isinstance(certificate, Uncertified) else Certified(files, certificate)


def read_examples(task: Task, examples: Sequence[Example]) -> tuple[Texts, Codes]:
    texts = Texts.read([example.text for example in examples], task.encoder, task.threads)
    return texts, ScoreLayout(task.outputs).codes([example.answer for example in examples])


def names_as_examples(task: Task) -> list[Example]:
    """A value's name is a free example of that value. With several outputs, the other values would be unknown."""
    if len(task.outputs) > 1:
        return []
    return [Example(value.replace("_", " "), (value,)) for value in task.outputs[0].values]


def as_audits(predictions: Sequence[tuple[Answer, float]], answers: Sequence[Answer]) -> list[Audit]:
    pairs = zip(predictions, answers, strict=True)
    return [Audit(confidence, predicted, answer) for (predicted, confidence), answer in pairs]


def _not_contradicted(layout: ScoreLayout, texts: Texts, codes: Codes, old: int) -> Positions:
    """Return the recent examples, and the old ones whose values still mean what they meant."""
    if not 0 < old < len(texts):
        return np.arange(len(texts))
    claimed = layout.best(fitting.Fit(layout, texts[:old], codes[:old]).weights.scores(texts[old:]))
    columns = (claimed + layout.starts).ravel()
    contradictions = np.bincount(columns, (claimed != codes[old:]).ravel(), layout.width)
    has_changed = contradictions > np.maximum(_MAX_CONTRADICTED * np.bincount(columns, minlength=layout.width), 1)
    is_dropped = has_changed[codes + layout.starts].any(axis=1)
    is_dropped[old:] = False
    return np.flatnonzero(~is_dropped)
