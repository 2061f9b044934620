"""Keeping people's corrections when a worker writes a target: a corrected output gets its correction's value."""

from collections.abc import Callable, Sequence

from msgspec import UNSET, structs

from registry.capture import correction_triggers
from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.queue import corrections
from registry.queue.corrections import ByGrain, Correction, Reading
from registry.queue.outcomes import Claim, Keep, Outcome, Remove, Write, of_type
from registry.state.pipelines import Pipeline
from registry.transforms.per_row import unrecorded_edits
from registry.transforms.per_row.inputs import is_unchanged

sql = Statements(__file__, uses=[corrections.sql, correction_triggers.sql])

# Applies outcomes to the target, and returns the final outcome of each.
TargetWriter = Callable[[Transaction, Sequence[Outcome]], list[Outcome]]


class CorrectedWriter:
    """Wraps the function that writes a pipeline's target. Without corrections it adds two small queries to a flush."""

    def __init__(self, pipeline: Pipeline, write: TargetWriter) -> None:
        self._pipeline = pipeline
        self._plan = pipeline.deployed
        self._write = write
        self._positions = {output.column: n for n, output in enumerate(self._plan.per_row.outputs)}
        self._what_to_check = sql("what_to_check")

    def __call__(self, tx: Transaction, outcomes: Sequence[Outcome]) -> list[Outcome]:
        if not outcomes:
            return []
        ((has_corrections, was_unwatched),) = tx.tuples(self._what_to_check, id=self._pipeline.id)
        if was_unwatched or self._plan.checks_target:
            touched = [outcome.claim.grain for outcome in outcomes if type(outcome) in (Write, Keep, Remove)]
            has_corrections |= unrecorded_edits.record(tx, self._pipeline, touched, lock=self._plan.checks_target)
        before = self._current(tx, outcomes) if has_corrections else {}
        ended = self._write(tx, self._corrected(outcomes, before))
        if not (has_corrections or corrections.exist(tx, self._pipeline.id)):
            return ended

        # The write may have waited for a person's update of a row. The rows are locked now, so this read is final.
        after = self._current(tx, outcomes)
        written = {write.claim.grain for write in of_type(Write, ended)}
        overtaken = [
            write
            for write in of_type(Write, outcomes)
            if (grain := write.claim.grain) in written and before.get(grain) != after.get(grain)
        ]
        if overtaken:
            again = {outcome.claim.grain: outcome for outcome in self._write(tx, self._corrected(overtaken, after))}
            ended = [again.get(outcome.claim.grain, outcome) for outcome in ended]
        self._note(tx, outcomes, ended, after)
        return ended

    def before_new_answers(self, tx: Transaction, claims: Sequence[Claim]) -> None:
        """Find the unrecorded edits of rows that are asked again, while their old answers are still stored."""
        unrecorded_edits.record(tx, self._pipeline, [claim.grain for claim in claims if claim.force == "answers"])

    def _current(self, tx: Transaction, outcomes: Sequence[Outcome]) -> ByGrain:
        """Return the corrections of these rows. Those of a deleted row whose key a new row has taken are dropped."""
        input_hashes = {outcome.claim.grain: outcome.claim.input_hash for outcome in outcomes}
        found = corrections.of_grains(tx, self._pipeline.id, list(input_hashes))
        of_other_rows = [
            correction
            for grain, of_row in found.items()
            for correction in of_row.values()
            if correction.source_deleted_at and _differ(correction.latest_input_hash, input_hashes[grain])
        ]
        corrections.delete(tx, self._pipeline.id, of_other_rows)
        for correction in of_other_rows:
            del found[correction.grain][correction.output]
        return {grain: of_row for grain, of_row in found.items() if of_row}

    def _corrected(self, outcomes: Sequence[Outcome], found: ByGrain) -> Sequence[Outcome]:
        def corrected(write: Write) -> Write:
            of_row = found[write.claim.grain]
            pairs = zip(self._positions, write.values, strict=True)
            return structs.replace(write, values=[of_row[name].value if name in of_row else v for name, v in pairs])

        if not found:
            return outcomes
        return [corrected(o) if type(o) is Write and o.claim.grain in found else o for o in outcomes]

    def _note(self, tx: Transaction, outcomes: Sequence[Outcome], ended: Sequence[Outcome], found: ByGrain) -> None:
        """Record the model's latest values, which corrections need a review, and which rows the source has lost."""
        readings = [
            reading
            for outcome, end in zip(outcomes, ended, strict=True)
            for correction in found.get(outcome.claim.grain, {}).values()
            if (reading := self._reading(correction, outcome, is_written=type(end) is Write))
        ]
        corrections.note_readings(tx, self._pipeline.id, readings)
        removed = [removal.claim.grain for removal in of_type(Remove, ended) if removal.claim.grain in found]
        corrections.note_deleted(tx, self._pipeline.id, self._plan, removed)

    def _reading(self, correction: Correction, outcome: Outcome, *, is_written: bool) -> Reading | None:
        input_hash, position = outcome.claim.input_hash, self._positions.get(correction.output)
        is_known = input_hash == correction.latest_input_hash and not correction.source_deleted_at
        if input_hash is None or (is_known and not is_written):
            return None
        have_changed = _differ(correction.input_hash, input_hash)
        model_value = (
            outcome.values[position] if is_written and type(outcome) is Write and position is not None else UNSET
        )
        return Reading(correction.grain, correction.output, input_hash, have_changed, model_value)


def _differ(earlier: str | None, later: str | None) -> bool:
    """Whether two input hashes are known to differ. An input that an edit of the declaration added does not count."""
    return earlier is not None and later is not None and not is_unchanged(earlier, later, trust_new_inputs=True)
