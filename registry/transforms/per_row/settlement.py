"""Writing a pipeline's outputs to its target. `queue.settlement` then ends the claims in the same transaction."""

from collections.abc import Sequence

from msgspec import defstruct

from registry.capture.target_triggers import as_own_write
from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.db.statements import Statements, as_json, comma_separated, literal, quoted
from registry.ownership import owners
from registry.plans import grains
from registry.plans.plan import Plan
from registry.plans.target_names import ANSWERED_BY
from registry.queue import settlement
from registry.queue.copies import Copies
from registry.queue.outcomes import FOREIGN_ROW, Claim, Dead, Keep, Leave, Outcome, Remove, Write, of_type
from registry.queue.rows import target_pieces
from registry.spend import origins
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.corrected_writes import CorrectedWriter

sql = Statements(__file__)


class Settler:
    """Applies a pipeline's outcomes to its target and to the queue."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        plan = pipeline.deployed
        self._records_answerer = plan.records_answerer
        types = {output.column: output.type for output in plan.per_row.outputs}
        if plan.records_answerer:
            types |= ANSWERED_BY
        outputs = [quoted(column) for column in types]
        self._record = defstruct("Record", ["g", "i", "r", *(f"v{n}" for n in range(len(outputs)))], gc=False)
        self._write = sql(
            "write",
            target=plan.target,
            key=comma_separated(quoted(part.target) for part in plan.key),
            key_values=key_values(plan),
            outputs=comma_separated(outputs),
            values=comma_separated(f"w.v{n}" for n in range(len(outputs))),
            definitions=comma_separated(f"v{n} {type_}" for n, type_ in enumerate(types.values())),
            assignments=comma_separated(
                f"{column} = excluded.{column}" for column in [*outputs, *plan.recipe.system_columns]
            ),
        )
        target = target_pieces(plan, has_target=True)
        self._copies = Copies(pipeline)
        self._corrected_writer = CorrectedWriter(pipeline, self._change_target) if plan.recipe.is_correctable else None
        self._foreign = sql("foreign", **target)
        self._remove = sql("remove", note_removed=_noting_removals(pipeline), **target)
        self._restamp = sql("restamp", is_stale=pipeline.is_stale, **target)

    def settle(self, tx: Transaction, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Settle claims whose leases the caller has fenced, and return their final outcomes.

        A write that the target refuses becomes a dead letter.
        """
        ended = (self._corrected_writer or self._change_target)(tx, outcomes)
        if self._copies:
            ended = self._mend_copies(tx, ended)
        settlement.settle(tx, self._pipeline, ended)
        return ended

    def before_calls(self, tx: Transaction, claims: Sequence[Claim]) -> None:
        """Do what must be done while the answers that these rows were written from are still stored."""
        if self._corrected_writer:
            self._corrected_writer.before_new_answers(tx, claims)

    def _mend_copies(self, tx: Transaction, outcomes: list[Outcome]) -> list[Outcome]:
        """Bring the copies of the rows that were not written in line too. Somebody may have changed either side."""

        def follow(some: Sequence[Outcome]) -> None:
            self._copies.follow(tx, [outcome.claim.grain for outcome in some])

        unwritten = [outcome for outcome in outcomes if type(outcome) in (Keep, Leave, Dead)]
        refused: dict[str, Outcome] = {}
        for outcome, error in tx.isolate_failures(unwritten, follow)[1] if unwritten else ():
            if type(outcome) is Keep:
                # The inputs are not at fault, so the dead letter must not stop them from being tried again.
                outcome.claim.input_hash = None
                refused[outcome.claim.grain] = Dead(outcome.claim, "write", server_message(error))
        return [refused.get(outcome.claim.grain, outcome) for outcome in outcomes]

    def _records(self, writes: Sequence[Write]) -> list[object]:
        record = self._record
        if self._records_answerer:
            return [record(w.claim.grain, w.claim.input_hash, w.result_hash, *w.values, w.answered_by) for w in writes]
        return [record(w.claim.grain, w.claim.input_hash, w.result_hash, *w.values) for w in writes]

    def for_trial(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """Return the outcomes as a trial records them: each write has a JSON value for each output."""
        return outcomes

    def _change_target(self, tx: Transaction, outcomes: Sequence[Outcome]) -> list[Outcome]:
        def write(writes: Sequence[Write]) -> list[str]:
            """Returns the grains for which somebody inserted a row while the call was in flight."""
            rows = self._records(writes)
            pipeline = self._pipeline
            count = tx.run(self._write, rows=as_json(rows), generation=pipeline.generation, adopted=pipeline.adopted)
            if self._copies:
                self._copies.follow(tx, [write.claim.grain for write in writes])
            if count == len(writes) or pipeline.adopted:
                return []
            return tx.column(self._foreign, grains=_grains(writes))

        def remove(removes: Sequence[Remove]) -> None:
            removed = tx.column(self._remove, grains=_grains(removes))
            self._copies.follow_removal(tx, [removal.claim.grain for removal in removes], removed)

        def restamp(keeps: Sequence[Keep]) -> None:
            tx.run(self._restamp, grains=_grains(keeps), generation=self._pipeline.generation)

        writes, removes = of_type(Write, outcomes), of_type(Remove, outcomes)
        confirmed = [keep for keep in of_type(Keep, outcomes) if keep.is_current]
        if not (writes or removes or confirmed):
            return list(outcomes)
        # A deferred constraint would otherwise fail the whole batch when it commits.
        first = ["SET CONSTRAINTS ALL IMMEDIATE", as_own_write(self._pipeline.id)]
        owners.lock_for_writing(tx, self._pipeline.deployed.target, first)
        if confirmed:
            # Without the new generation these rows would stay stale for ever. If the target refuses the update, the row
            # is still correct.
            tx.isolate_failures(confirmed, restamp)
        refused: dict[str, Outcome] = {}
        for removal, error in tx.isolate_failures(removes, remove)[1] if removes else ():
            refused[removal.claim.grain] = Dead(removal.claim, "write", server_message(error))
        found_foreign, failed_writes = tx.isolate_failures(writes, write) if writes else ([], [])
        if foreign := {grain for some in found_foreign for grain in some}:
            for claim in (each.claim for each in writes if each.claim.grain in foreign):
                # The inputs are not at fault, so the dead letter must not stop them from being tried again.
                claim.input_hash = None
                refused[claim.grain] = Dead(claim, "write", FOREIGN_ROW)
        for written, error in failed_writes:
            columns = [output.column for output in self._pipeline.deployed.per_row.outputs]
            answer = as_json(dict(zip(columns, written.values, strict=True)))
            refused[written.claim.grain] = Dead(
                written.claim, "write", server_message(error), answer, written.result_hash
            )
        return [refused.get(outcome.claim.grain, outcome) for outcome in outcomes]


def key_values(plan: Plan) -> str:
    """Return SQL that selects the target key of the grain `w.g`.

    A row's key is read from the source, so a row that was deleted during its call leaves no orphan. A group's column
    may have no index, so it is not looked up. If the group was emptied meanwhile, its next mark removes its row.
    """
    if plan.group:
        return f"SELECT w.g::{plan.key[0].target_type}"
    key = comma_separated(grains.key_columns(plan, "source"))
    return f"SELECT {key} FROM {plan.source} s WHERE {grains.has_grain(plan, 'source', 'w.g')} OFFSET 0"


def _noting_removals(pipeline: Pipeline) -> str:
    plan = pipeline.deployed
    # A group's column may have no index, so it is not looked up.
    in_source = "false" if plan.group else grains.has_grain(plan, "source", "c.grain")
    is_deleted = sql.script("is_deleted", source=plan.source, in_source=in_source)
    return origins.noting_removals(literal(pipeline.name), is_deleted)


def _grains(outcomes: Sequence[Outcome]) -> str:
    return as_json([outcome.claim.grain for outcome in outcomes])
