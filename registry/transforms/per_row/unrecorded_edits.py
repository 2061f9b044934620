"""Finding the edits of a target that no trigger recorded, by comparing its rows with their stored answers.

Such edits were made under an earlier release, while the trigger was missing, or on a target that may carry no triggers.
A value that is wrongly taken for an edit would never be replaced, so whatever is in doubt is not an edit.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from math import isclose
from typing import Any, NamedTuple

from msgspec import structs

from registry.capture import correction_triggers
from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans.recipes import Output
from registry.queue import corrections
from registry.queue.corrections import Correction
from registry.queue.rows import target_pieces
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.answers import AnswerReader, BadAnswer, Refiner, parse_json
from registry.transforms.per_row.values import decode_json

sql = Statements(__file__, uses=[correction_triggers.sql])

UNKNOWN_PERSON = "unknown"
# A column of type real may have been widened since it was written.
_REAL_PRECISION = 1e-6


class _Suspect(NamedTuple):
    """A row whose values are not literally those of its stored answer."""

    grain: str
    input_hash: str | None
    held: dict[str, Any]
    # The values that Rowmill wrote, as far as they are known.
    expected: dict[str, Any]


def record(tx: Transaction, pipeline: Pipeline, grains: Sequence[str], *, lock: bool = False) -> bool:
    """Record the edits of these grains as corrections, and return whether there were any. `lock` is as for `find`."""
    edits = find(tx, pipeline, grains, lock=lock) if grains else []
    if edits and not lock:
        # Somebody may be correcting the same rows right now, and their value must not be replaced by an older one.
        edits = find(tx, pipeline, sorted({edit.grain for edit in edits}), lock=True)
    corrections.record(tx, pipeline.id, edits)
    return bool(edits)


def find(tx: Transaction, pipeline: Pipeline, grains: Sequence[str], *, lock: bool = False) -> list[Correction]:
    """Return a correction for each output of these grains that somebody has edited unnoticed.

    With `lock`, nobody can edit the rows until the transaction ends.
    """
    plan = pipeline.deployed
    values = correction_triggers.output_values(plan)
    statement = sql(
        "suspects", values=values, lock="FOR NO KEY UPDATE" if lock else "", **target_pieces(plan, has_target=True)
    )
    rows = tx.tuples(statement, id=pipeline.id, grains=as_json(grains), never_watched=plan.checks_target)
    if not rows:
        return []
    columns = [output.column for output in plan.per_row.outputs]
    changed_by_triggers = tx.column(sql("named_by_triggers"), target=plan.target, columns=columns)
    outputs = {output.column: output for output in plan.per_row.outputs if output.column not in changed_by_triggers}
    recorded = corrections.of_grains(tx, pipeline.id, [row[0] for row in rows])
    suspects = [
        _Suspect(grain, input_hash, decode_json(held), _expected(outputs, answer, recorded.get(grain, {})))
        for grain, input_hash, held, answer in rows
    ]

    def compare(some: Sequence[_Suspect]) -> list[Correction]:
        as_stored = sql("as_stored", values=values, target=plan.target)
        stored = map(decode_json, tx.column(as_stored, rows=as_json([suspect.expected for suspect in some])))
        return [
            Correction(grain, column, held[column], written[column], True, UNKNOWN_PERSON, input_hash, input_hash)
            for (grain, input_hash, held, expected), written in zip(some, stored, strict=True)
            for column in expected
            if _differs(outputs[column], held[column], written[column])
        ]

    return [edit for edits in tx.isolate_failures(suspects, compare)[0] for edit in edits]


def _expected(outputs: Mapping[str, Output], answer: str | None, recorded: Mapping[str, Correction]) -> dict[str, Any]:
    expected = {}
    for column, output in outputs.items():
        if column in recorded:
            expected[column] = recorded[column].value
        elif answer is not None:
            # An earlier generation may have written the row. It had no refinement, or the answer would not be found.
            plain = [structs.replace(output, jsonata=None, values=None)]
            with suppress(BadAnswer):
                (expected[column],) = Refiner(plain)(AnswerReader(plain).read(parse_json(answer)))
    return expected


def _differs(output: Output, held: Any, written: Any) -> bool:
    if isinstance(held, list) and isinstance(written, list) and len(held) == len(written):
        return any(_differs(output, *pair) for pair in zip(held, written, strict=True))
    if output.type.startswith("double") and isinstance(held, int | Decimal) and isinstance(written, int | Decimal):
        return not isclose(held, written, rel_tol=_REAL_PRECISION)
    return bool(held != written)
