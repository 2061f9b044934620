"""The table `corrections`, which holds each value that a person has set in place of a model's.

A row is one output of one grain. An insert replaces the output's earlier correction, and inherits its `model_value`.
The trigger of `capture/correction_triggers.py` inserts here too, inside the transaction of a plain UPDATE.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans import grains
from registry.plans.plan import Plan

sql = Statements(__file__)


class Correction(Struct, frozen=True):
    """A row of `rowmill.corrections`. Its migration describes the columns."""

    grain: str
    output: str
    value: Any
    model_value: Any
    has_model_value: bool
    corrected_by: str
    input_hash: str | None
    latest_input_hash: str | None
    # None for an edit of the target that has been found but not recorded.
    corrected_at: datetime | None = None
    inputs_changed_at: datetime | None = None
    source_deleted_at: datetime | None = None


class Reading(Struct, frozen=True):
    """What a worker has learned of a corrected output."""

    grain: str
    output: str
    input_hash: str
    have_inputs_changed: bool
    # Set if the model has answered again.
    model_value: Any | UnsetType = UNSET


# Maps each corrected grain to its corrections, by output.
ByGrain = dict[str, dict[str, Correction]]

_decode = msgspec.json.Decoder(Correction, float_hook=Decimal).decode


def of_grains(tx: Transaction, pipeline_id: int, wanted: Sequence[str]) -> ByGrain:
    by_grain: ByGrain = defaultdict(dict)
    for correction in map(_decode, tx.column(sql("of_grains"), id=pipeline_id, grains=as_json(wanted))):
        by_grain[correction.grain][correction.output] = correction
    return dict(by_grain)


def exist(tx: Transaction, pipeline_id: int) -> bool:
    return bool(tx.value(f"SELECT {sql('exist')}", id=pipeline_id))


def count(tx: Transaction, pipeline_id: int) -> int:
    """Count the corrections, except those of rows that the source has lost."""
    return int(tx.value(sql("count"), id=pipeline_id))


def page(tx: Transaction, pipeline_id: int, after: tuple[str, str], limit: int, *, to_review: bool) -> list[Correction]:
    """Return the corrections that follow a grain and an output, except those of rows that the source has lost."""
    statement = sql("page", among="inputs_changed_at IS NOT NULL" if to_review else "true")
    return list(map(_decode, tx.column(statement, id=pipeline_id, grain=after[0], output=after[1], rows=limit)))


def record(tx: Transaction, pipeline_id: int, corrections: Sequence[Correction]) -> None:
    if corrections:
        tx.run(sql("record"), id=pipeline_id, rows=as_json(corrections))


def note_readings(tx: Transaction, pipeline_id: int, readings: Sequence[Reading]) -> None:
    if readings:
        tx.run(sql("note_readings"), id=pipeline_id, rows=as_json(readings))


def note_deleted(tx: Transaction, pipeline_id: int, plan: Plan, removed: Sequence[str]) -> None:
    """Note which of these grains the source has lost. The others are only filtered out."""
    if removed:
        statement = sql("note_deleted", source=plan.source, in_source=grains.has_grain(plan, "source", "c.grain"))
        tx.run(statement, id=pipeline_id, grains=as_json(removed))


def find_deleted(tx: Transaction, pipeline_id: int, plan: Plan) -> None:
    """Note every corrected row that the source has lost, whether or not the target still has it."""
    statement = sql("find_deleted", source=plan.source, in_source=grains.has_grain(plan, "source", "k.grain"))
    with tx.reading_whole_tables(bool(plan.group and not plan.group.is_indexed)):
        tx.run(statement, id=pipeline_id)


def note_all_deleted(tx: Transaction, pipeline_id: int) -> None:
    """Treat every corrected row as deleted. A correction then returns only with a row of the same key and inputs."""
    tx.run(sql("note_all_deleted"), id=pipeline_id)


def delete(tx: Transaction, pipeline_id: int, corrections: Sequence[Correction]) -> None:
    if corrections:
        tx.run(sql("delete"), id=pipeline_id, rows=as_json(corrections))


def rename_labels(tx: Transaction, pipeline_id: int, output: str, renames: Mapping[str, str]) -> None:
    """Follow the renaming of an enum's labels, in an output of that enum or of an array of it."""
    for column in "value", "model_value":
        tx.run(sql("rename_labels", column=column), id=pipeline_id, output=output, renames=as_json(renames))


def purge(tx: Transaction, pipeline_id: int) -> None:
    tx.run(sql("purge"), id=pipeline_id)
