"""Converting between a pipeline's rows and answers, and the texts and labels that a student works with."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from registry.db.statements import as_json
from registry.learning.distillation import shapes
from registry.learning.distillation.shapes import MAX_TEXT_CHARACTERS, Answer, Task
from registry.plans.plan import Plan
from registry.plans.recipes import Output
from registry.transforms.per_row.answers import AnswerReader, BadAnswer, parse_json
from registry.transforms.per_row.fields import output_converter
from registry.transforms.per_row.values import BadValue


def values_of(output: Output) -> list[Any]:
    """Return the values that an output can have, apart from NULL. The list is empty unless they are a closed set."""
    return output.values or output.shape.labels or ([False, True] if output.shape.kind == "boolean" else [])


def text_of(texts: Sequence[str]) -> str:
    """Join a row's inputs. If they are too long, the longest are cut, so that a short one is never lost."""
    if len(texts) == 1:
        return texts[0][:MAX_TEXT_CHARACTERS]
    room, most = MAX_TEXT_CHARACTERS, 0
    for position, length in enumerate(sorted(map(len, texts))):
        most = room // (len(texts) - position)
        room -= min(length, most)
    return "\n".join(text[:most] for text in texts)


class Labels:
    """The closed outputs of a plan. A label is a value as text, and the JSON of any value that is no text."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        outputs = plan.question.outputs
        self._reader = AnswerReader(outputs)
        self._values = [_by_label(output) for output in outputs]
        self._labels = [{value: label for label, value in values.items()} for values in self._values]

    def task(self, *, seed: int = 0, threads: int = 1) -> Task:
        distill, outputs = self._plan.distill, self._plan.question.outputs
        assert distill
        closed = [shapes.Output(output.column, list(own)) for output, own in zip(outputs, self._values, strict=True)]
        return Task(closed, distill.tolerance, distill.encoder, seed, threads)

    def read(self, answer_json: str | None) -> Answer | None:
        """Return the labels of an answer, or None if it has a value that is not allowed."""
        if answer_json is None:
            return None
        try:
            fields = self._reader.read(parse_json(answer_json))
            return tuple(labels[value] for labels, value in zip(self._labels, fields.values(), strict=True))
        except (BadAnswer, KeyError):
            return None

    def values(self, answer: Sequence[str]) -> list[Any]:
        """Return the values of the target's columns."""
        return [values[label] for values, label in zip(self._values, answer, strict=True)]


def _by_label(output: Output) -> dict[str, Any]:
    convert = output_converter(output)
    values: dict[str, Any] = {"null": None} if output.nullable else {}
    for value in values_of(output):
        # `min` and `max` may exclude a value, and then the model's answers cannot have it either.
        with suppress(BadValue):
            values[value if isinstance(value, str) and value != "null" else as_json(value)] = convert(value)
    return values
