"""Setting, clearing and listing corrections: the values that people set in place of a model's."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.statements import as_json
from registry.errors import BadUsage, NotFound, RowmillError
from registry.operations import keys
from registry.operations.arguments import PAGE, PageSize
from registry.operations.keys import Key
from registry.plans import grains
from registry.queue import corrections
from registry.queue.corrections import Correction
from registry.state import audit, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.per_row import unrecorded_edits
from registry.transforms.per_row.corrector import Corrector


class CorrectedOutput(Struct, frozen=True):
    """One output of one row, as a person has set it."""

    # The key's value. For a key of several columns, a mapping from each column to its value.
    key: Any
    column: str
    value: Any
    # The model's latest value, which clearing the correction restores.
    model_value: Any
    corrected_by: str
    # None for an edit of the target that no trigger recorded, until a worker next meets the row.
    corrected_at: datetime | None
    # The row's inputs are no longer those that the person saw.
    needs_review: bool
    inputs_changed_at: datetime | None
    position: str


class ClearedCorrections(Struct, frozen=True):
    key: Any
    columns: list[str]
    # The model's values, which the target holds again. None if no model has answered: the row is then queued.
    restored: dict[str, Any] | None


def correct(db: Database, actor: str, name: str, key: Key, values: dict[str, Any]) -> list[CorrectedOutput]:
    """Set outputs of one row or group, by column. They are checked like a model's, and no model overwrites them.

    Setting the same value again confirms a correction that needs a review. Returns all of the row's corrections.
    """
    if not values:
        raise BadUsage("say what to correct, as COLUMN=VALUE")

    def work(tx: Transaction) -> list[CorrectedOutput]:
        pipeline = _correctable(tx, name)
        grain = keys.grain_of_key(tx, pipeline, key)
        Corrector(tx, db.settings, pipeline, grain).set(actor, values)
        # The audit trail is open to viewers and outlives the row, so it gets neither the key nor the values.
        audit.record(tx, actor, name, "correct", columns=list(values))
        return corrections_of(tx, pipeline, grain)

    return db.retry_on_lock(work)


def clear(db: Database, actor: str, name: str, key: Key, columns: list[str] | None = None) -> ClearedCorrections:
    """Remove a row's corrections, or those of some columns, and restore the model's values. That costs no call."""

    def work(tx: Transaction) -> ClearedCorrections:
        pipeline = _correctable(tx, name)
        grain = keys.grain_of_key(tx, pipeline, key)
        cleared, restored = Corrector(tx, db.settings, pipeline, grain).clear(columns)
        if not cleared:
            raise NotFound(f"{name} has no such correction of the key {key}; `rowmill corrections {name}` lists them")
        audit.record(tx, actor, name, "clear correction", columns=cleared)
        return ClearedCorrections(grains.key_of(pipeline.deployed, grain), cleared, restored)

    return db.retry_on_lock(work)


def page(
    db: Database, name: str, *, needs_review: bool = False, after: str | None = None, limit: PageSize = PAGE
) -> list[CorrectedOutput]:
    """List corrections by key as text, or only those whose inputs have changed. `after` is the last `position`."""
    try:
        position = msgspec.json.decode(after, type=tuple[str, str]) if after else ("", "")
    except (msgspec.DecodeError, UnicodeError):
        position = None
    if position is None or "\0" in "".join(position):
        raise BadUsage("after should be the position of a correction")
    with db.transaction() as tx:
        pipeline = _correctable(tx, name)
        found = corrections.page(tx, pipeline.id, position, limit, to_review=needs_review)
    return [_shown(pipeline, correction) for correction in found]


def corrections_of(tx: Transaction, pipeline: Pipeline, grain: str) -> list[CorrectedOutput]:
    """Return a grain's corrections, including the edits of its row that no worker has found yet."""
    if not pipeline.deployed.recipe.is_correctable:
        return []
    found = corrections.of_grains(tx, pipeline.id, [grain]).get(grain, {})
    found |= {edit.output: edit for edit in unrecorded_edits.find(tx, pipeline, [grain])}
    return [_shown(pipeline, correction) for correction in found.values() if not correction.source_deleted_at]


def _correctable(tx: Transaction, name: str) -> Pipeline:
    pipeline = pipelines.named(tx, name)
    if not pipeline.deployed.recipe.is_correctable:
        raise RowmillError(f"{name} holds no answers that a person could correct; change its source or its declaration")
    return pipeline


def _shown(pipeline: Pipeline, correction: Correction) -> CorrectedOutput:
    return CorrectedOutput(
        grains.key_of(pipeline.deployed, correction.grain),
        correction.output,
        correction.value,
        correction.model_value,
        correction.corrected_by,
        correction.corrected_at,
        correction.inputs_changed_at is not None,
        correction.inputs_changed_at,
        as_json([correction.grain, correction.output]),
    )
