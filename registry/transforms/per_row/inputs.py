"""Reading a row's inputs, and the hash that tells whether they have changed.

The hash has an entry for each input: 4 bytes for its binding (the column or expression that it reads) and 8 for its
value. So hashes can still be compared after an edit adds, removes or renames an input.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from registry.db.statements import as_json, comma_separated, literal, quoted
from registry.languages import jsonata
from registry.plans import spelling
from registry.plans.plan import Plan
from registry.providers.attachments import UNTYPED_DATA, checked_url

_BINDING_DIGITS, _ENTRY_DIGITS = 8, 24
TEXT_TYPES = ("text", "varchar")


def input_columns(plan: Plan) -> list[str]:
    """Return SQL over the source row `s` that selects each column input as text, then the JSONata context."""
    if plan.per_row.takes_json_inputs:
        values = [
            f"s.{quoted(column)}::text" if plan.per_row.reads_as_text(input_.name) else spelling.as_json(plan, column)
            for input_ in plan.per_row.inputs
            if (column := input_.column)
        ]
        return [f"to_json({value})::text" for value in values] + context_column(plan)
    bases = {column.name: column.base for column in plan.reads}

    def as_input_text(input_name: str, column: str) -> str:
        if input_name in plan.per_row.attachments and bases[column] == "bytea":
            return f"({literal(UNTYPED_DATA)} || replace(encode(s.{quoted(column)}, 'base64'), chr(10), ''))"
        if bases[column] in TEXT_TYPES and column not in plan.former_types:
            # This is the same text as below, but PostgreSQL can tell its size without decompressing or copying it.
            return f"coalesce(s.{quoted(column)}::text, '')"
        if bases[column] in TEXT_TYPES:
            return f"{spelling.as_text(plan, column)}::text"
        return f"(to_json({spelling.as_json(plan, column)}) #>> '{{}}')"

    columns = [as_input_text(input_.name, input_.column) for input_ in plan.per_row.inputs if input_.column]
    return columns + context_column(plan)


def context_column(plan: Plan) -> list[str]:
    """Return SQL that selects the row as JSON, in a list that is empty if no input uses JSONata.

    JSONata sees a joined table as an object under its alias.
    """
    enriched = {label for join in plan.joins for label in join.columns}
    fields = [f"{spelling.as_json(plan, name)} AS {quoted(name)}" for name in plan.context if name not in enriched]
    for join in plan.joins:
        if labels := [label for label in join.columns if label in plan.context]:
            pairs = comma_separated(
                f"{literal(join.columns[label])}, {spelling.as_json(plan, label)}" for label in labels
            )
            fields.append(f"json_build_object({pairs}) AS {quoted(join.alias)}")
    context = comma_separated(fields)
    row = f"(SELECT row_to_json(context.*)::text FROM (SELECT {context}) context)"
    return [row] if any(input_.jsonata for input_ in plan.per_row.inputs) else []


def input_binding(*reads: object) -> str:
    """Return the part of a hash entry that identifies what an input reads."""
    return sha256(as_json(reads).encode()).hexdigest()[:_BINDING_DIGITS]


def hash_texts(bindings: Sequence[str], texts: Sequence[str]) -> str:
    """Return the input hash of a row, in hexadecimal."""
    pairs = zip(bindings, texts, strict=True)
    return "".join(
        [binding + sha256(text.encode()).hexdigest()[: _ENTRY_DIGITS - _BINDING_DIGITS] for binding, text in pairs]
    )


class InputReader:
    """Turns what `input_columns` selected into the values of a request's placeholders."""

    def __init__(self, plan: Plan) -> None:
        inputs = plan.per_row.inputs
        self._expressions = [
            (position, input_.name, jsonata.Expression(input_.jsonata))
            for position, input_ in enumerate(inputs)
            if input_.jsonata
        ]
        self._attachments = [
            (position, input_.name, attached.kind)
            for position, input_ in enumerate(inputs)
            if (attached := plan.per_row.attachments.get(input_.name))
        ]
        self._takes_json = plan.per_row.takes_json_inputs
        self._bindings = [input_binding(input_.column, input_.jsonata) for input_ in inputs]

    def read(self, selected: Sequence[str | None]) -> tuple[Sequence[str], str]:
        """Return the placeholders' texts and their input hash. Raises ValueError."""
        values = self.values(selected)
        texts = [value or "null" for value in values] if self._takes_json else [as_text(value) for value in values]
        return texts, hash_texts(self._bindings, texts)

    def values(self, selected: Sequence[str | None]) -> Sequence[Any]:
        """Return each input's value, evaluating JSONata. It is JSON if the recipe takes that. Raises ValueError."""
        values = self._evaluated(selected) if self._expressions else selected
        return self._with_checked_files(list(values)) if self._attachments else values

    def _with_checked_files(self, values: list[Any]) -> list[Any]:
        for position, name, kind in self._attachments:
            try:
                values[position] = checked_url(kind, as_text(values[position])) or None
            except ValueError as error:
                raise ValueError(f"input {name}: {error}") from None
        return values

    def _evaluated(self, selected: Sequence[str | None]) -> list[Any]:
        *values, row = selected
        context = jsonata.decode(row or "{}")
        for position, name, expression in self._expressions:
            try:
                value = expression(context)
                values.insert(position, as_json(value) if self._takes_json else value)
            except ValueError as error:
                raise ValueError(f"input {name}: {error}") from None
        return values


def as_text(value: Any) -> str:
    """Return a value as it appears in a prompt: a string as is, null as nothing, and anything else as JSON."""
    return value if type(value) is str else "" if value is None else as_json(value)


def is_unchanged(stored: str | None, current: str, trust_new_inputs: bool) -> bool:
    """Return whether every input in the current hash has the same value in the stored hash.

    An input that the stored hash lacks counts as changed, unless `trust_new_inputs` is set.
    """
    if stored == current or stored is None:
        return stored is not None
    before = {
        stored[at : at + _BINDING_DIGITS]: stored[at : at + _ENTRY_DIGITS]
        for at in range(0, len(stored), _ENTRY_DIGITS)
    }
    entries = [current[at : at + _ENTRY_DIGITS] for at in range(0, len(current), _ENTRY_DIGITS)]
    return all(before.get(entry[:_BINDING_DIGITS], entry if trust_new_inputs else None) == entry for entry in entries)
