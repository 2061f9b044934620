"""Setting and clearing the corrections of one row. The target changes in the same transaction, and no worker is needed.

Like a worker and like a plain UPDATE, this locks the target's row before it changes the row's corrections.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from registry.capture.correction_triggers import output_values
from registry.capture.target_triggers import as_own_write
from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.db.statements import Statements, as_json, comma_separated, quoted
from registry.errors import NotFound, RowmillError, suggest
from registry.ownership import owners
from registry.plans.recipes import Output
from registry.queue import corrections, dead_letters, pending, skipped
from registry.queue.copies import Copies
from registry.queue.corrections import Correction
from registry.queue.outcomes import FOREIGN_ROW
from registry.queue.rows import target_pieces
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.per_row import unrecorded_edits
from registry.transforms.per_row.answers import BadAnswer, parse_json
from registry.transforms.per_row.explanation import current_inputs
from registry.transforms.per_row.fields import output_converter
from registry.transforms.per_row.settlement import key_values
from registry.transforms.per_row.values import BadValue, decode_json

sql = Statements(__file__)


class _LockedRow(NamedTuple):
    values: dict[str, Any]
    is_written: bool
    # Its result was computed from earlier inputs, and its present inputs have failed.
    has_failed: bool
    # The source or a child table has refused its result.
    has_refused_copy: bool


class Corrector:
    def __init__(self, tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str) -> None:
        self._tx, self._settings, self._pipeline, self._grain = tx, settings, pipeline, grain
        self._plan = plan = pipeline.deployed
        self._outputs = {output.column: output for output in plan.per_row.outputs}
        self._pieces = target_pieces(plan, has_target=True) | {"values": output_values(plan)}

    def set(self, actor: str, given: Mapping[str, Any]) -> None:
        """Correct these outputs. Raises RowmillError."""
        values = {column: _checked(self._output(column), value) for column, value in given.items()}
        row = self._lock()
        inputs = current_inputs(self._tx, self._settings, self._pipeline, self._grain)
        if not inputs.is_eligible:
            raise NotFound(f"{self._pipeline.name} has no such row to correct; `rowmill explain` tells why")
        if row and not row.is_written and not self._pipeline.adopted:
            raise RowmillError(FOREIGN_ROW)
        missing = [column for column in self._plan.recipe.required_outputs if column not in values]
        if row and row.is_written and not (row.has_failed and values.keys() == self._outputs.keys()):
            model_values, held = row.values, self._update(values)
            if row.has_refused_copy:
                # A worker then ends the dead letter, and the copy is tried again.
                pending.mark_one(self._tx, self._pipeline.id, self._grain)
        elif missing:
            raise RowmillError(f"the row has no result yet, so it needs a value for {comma_separated(missing)} too")
        else:
            model_values, held = {}, self._write_whole(values, inputs.hash)
        made = [
            Correction(
                self._grain,
                column,
                held[column],
                model_values.get(column),
                bool(model_values),
                actor,
                inputs.hash,
                inputs.hash,
            )
            for column in values
        ]
        corrections.record(self._tx, self._pipeline.id, made)

    def clear(self, columns: Sequence[str] | None) -> tuple[list[str], dict[str, Any] | None]:
        """Remove the corrections of these outputs, or all. Returns their outputs, and the values that were restored."""
        row, existing = self._lock(), self._existing()
        chosen = [correction for correction in existing if not columns or correction.output in columns]
        corrections.delete(self._tx, self._pipeline.id, chosen)
        cleared = [correction.output for correction in chosen]
        # An output that the declaration no longer has is not Rowmill's to write.
        current = [correction for correction in chosen if correction.output in self._outputs]
        if not (current and row and row.is_written):
            return cleared, {}
        if all(correction.has_model_value for correction in current):
            restored = {correction.output: correction.model_value for correction in current}
            self._update(restored)
            return cleared, restored
        if len(chosen) < len(existing):
            raise RowmillError("no model has answered this row, so its corrections can only be cleared all together")
        self._run(sql("delete", **self._pieces), is_removal=True)
        pending.mark_one(self._tx, self._pipeline.id, self._grain)
        return cleared, None

    def _output(self, column: str) -> Output:
        if column not in self._outputs:
            hint = suggest(column, self._outputs) or f"; it has {comma_separated(self._outputs)}"
            raise RowmillError(f"{self._pipeline.name} has no output {column!r}{hint}")
        return self._outputs[column]

    def _existing(self) -> list[Correction]:
        return list(corrections.of_grains(self._tx, self._pipeline.id, [self._grain]).get(self._grain, {}).values())

    def _lock(self) -> _LockedRow | None:
        owners.lock_for_writing(
            self._tx, self._plan.target, ["SET CONSTRAINTS ALL IMMEDIATE", as_own_write(self._pipeline.id)]
        )
        rows = self._tx.tuples(sql("lock", **self._pieces), id=self._pipeline.id, grain=self._grain)
        unrecorded_edits.record(self._tx, self._pipeline, [self._grain], lock=True)
        return _LockedRow(decode_json(rows[0][0]), *rows[0][1:]) if rows else None

    def _update(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Change some outputs of the locked row. Its stamps stay, since they say which recipe wrote the others."""
        assignments = comma_separated(f"{quoted(column)} = w.{quoted(column)}" for column in values)
        statement = sql("update", assignments=assignments, definitions=self._definitions(), **self._pieces)
        return self._run(statement, outputs=as_json(values))

    def _write_whole(self, values: Mapping[str, Any], input_hash: str | None) -> dict[str, Any]:
        """Write a row that no model has answered. It counts as done for these inputs, so that it is not paid for."""
        tx, pipeline, plan = self._tx, self._pipeline, self._plan
        outputs = list(map(quoted, self._outputs))
        statement = sql(
            "write_whole",
            key=comma_separated(quoted(part.target) for part in plan.key),
            key_values=key_values(plan),
            outputs=comma_separated(outputs),
            given=comma_separated(f"given.{column}" for column in outputs),
            definitions=self._definitions(),
            assignments=comma_separated(f"{name} = excluded.{name}" for name in [*outputs, *plan.system_columns]),
            **self._pieces,
        )
        held = self._run(statement, outputs=as_json(values), generation=pipeline.generation, input_hash=input_hash)
        if not held:
            raise NotFound(f"the row has just been deleted from the source of {pipeline.name}")
        # The model's values that earlier corrections hold were answers to other inputs.
        corrections.delete(tx, pipeline.id, [each for each in self._existing() if each.output in values])
        dead_letters.forget(tx, pipeline.id, [self._grain])
        skipped.forget(tx, pipeline.id, [self._grain])
        if input_hash:
            # The source's row may have changed since it was read, and that change may already have been processed.
            pending.mark_one(tx, pipeline.id, self._grain)
        return held

    def _definitions(self) -> str:
        return comma_separated(f"{quoted(column)} {output.type}" for column, output in self._outputs.items())

    def _run(self, statement: str, *, is_removal: bool = False, **values: object) -> dict[str, Any]:
        """Write the target's row and its copies, and return its outputs as the target holds them."""

        def write(keys: Sequence[str]) -> str | None:
            held: str | None = self._tx.value(statement, grain=self._grain, **values)
            if is_removal:
                copies.follow_removal(self._tx, keys, keys)
            else:
                copies.follow(self._tx, keys)
            return held

        copies = Copies(self._pipeline)
        held, refused = self._tx.isolate_failures([self._grain], write)
        if refused:
            raise RowmillError(f"the target refuses that: {server_message(refused[0][1])}")
        return dict(decode_json(held[0] or "{}"))


def _checked(output: Output, value: Any) -> Any:
    """Validate and convert a value as a model's. As on a command line, a list or a document may be JSON in a text."""
    try:
        if isinstance(value, str) and (output.shape.array or output.shape.kind == "json" or output.fields):
            value = parse_json(value)
        if value is None and not output.nullable:
            raise BadValue("is not nullable")
        return output_converter(output)(value)
    except BadValue as error:
        raise RowmillError(f"{output.column} {error}") from None
    except BadAnswer:
        raise RowmillError(f"{output.column} should be JSON") from None
