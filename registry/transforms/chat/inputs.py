"""A row's inputs, and the hash that tells whether they have changed.

The hash is a run of entries, one for each input: 4 bytes for what the input reads and 8 for its value. So it
can still be compared after an edit adds, removes or renames an input.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from registry.db.names import TableName
from registry.db.statements import as_json, comma_separated, literal, quoted
from registry.languages import jsonata
from registry.plans import spelling
from registry.plans.plan import Plan

_BINDING, _ENTRY = 8, 24
TEXT_TYPES = ("text", "varchar")


def input_columns(plan: Plan) -> list[str]:
    """SQL over the source row `s`: a text for each column input and then, for JSONata, the row as JSON."""
    bases = {column.name: column.base for column in plan.reads}
    columns = [
        f"{spelling.as_text(plan, name)}::text"
        if bases[name] in TEXT_TYPES
        else f"(to_json({spelling.as_json(plan, name)}) #>> '{{}}')"
        for bound in plan.question.inputs
        if (name := bound.column)
    ]
    return columns + context_column(plan)


def context_column(plan: Plan) -> list[str]:
    """To JSONata, an enrichment is an object under its table's name."""
    enriched = {label for join in plan.joins for label in join.columns}
    members = [f"{spelling.as_json(plan, name)} AS {quoted(name)}" for name in plan.context if name not in enriched]
    for join in plan.joins:
        if labels := [label for label in join.columns if label in plan.context]:
            pairs = comma_separated(
                f"{literal(join.columns[label])}, {spelling.as_json(plan, label)}" for label in labels
            )
            members.append(f"json_build_object({pairs}) AS {quoted(TableName.parse(join.table).name)}")
    context = comma_separated(members)
    row = f"(SELECT row_to_json(context.*)::text FROM (SELECT {context}) context)"
    return [row] * any(bound.jsonata for bound in plan.question.inputs)


def input_binding(*reads: object) -> str:
    return sha256(as_json(reads).encode()).hexdigest()[:_BINDING]


def hash_texts(bindings: Sequence[str], texts: Sequence[str]) -> str:
    pairs = zip(bindings, texts, strict=True)
    return "".join([binding + sha256(text.encode()).hexdigest()[: _ENTRY - _BINDING] for binding, text in pairs])


class InputReader:
    def __init__(self, plan: Plan) -> None:
        inputs = plan.question.inputs
        self._expressions = [
            (position, bound.name, jsonata.Expression(bound.jsonata))
            for position, bound in enumerate(inputs)
            if bound.jsonata
        ]
        self._bindings = [input_binding(bound.column, bound.jsonata) for bound in inputs]

    def read(self, selected: Sequence[str | None]) -> tuple[Sequence[str], str]:
        """The placeholders' texts and their hash. Raises ValueError."""
        texts = [as_text(value) for value in self.values(selected)]
        return texts, hash_texts(self._bindings, texts)

    def values(self, selected: Sequence[str | None]) -> Sequence[Any]:
        """Each input's value, from what `input_columns` selected. Raises ValueError."""
        if not self._expressions:
            return selected
        *values, row = selected
        context = jsonata.decode(row or "{}")
        for position, name, expression in self._expressions:
            try:
                values.insert(position, expression(context))
            except ValueError as error:
                raise ValueError(f"input {name}: {error}") from None
        return values


def as_text(value: Any) -> str:
    return value if type(value) is str else "" if value is None else as_json(value)


def is_unchanged(stored: str | None, current: str, trust_new_inputs: bool) -> bool:
    """Whether every input has its stored value. An input that was not there yet cannot be vouched for."""
    if stored == current or stored is None:
        return stored is not None
    before = {stored[at : at + _BINDING]: stored[at : at + _ENTRY] for at in range(0, len(stored), _ENTRY)}
    entries = [current[at : at + _ENTRY] for at in range(0, len(current), _ENTRY)]
    return all(before.get(entry[:_BINDING], entry if trust_new_inputs else None) == entry for entry in entries)
