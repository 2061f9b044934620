"""Deciding what becomes of each embedded row, and having its passages written."""

from collections.abc import Sequence
from statistics import mode

from registry.capture.target_triggers import as_own_write
from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.db.statements import as_json
from registry.errors import RowmillError
from registry.ownership import owners
from registry.providers.embeddings import FLOAT_BYTES, flaw
from registry.queue.outcomes import FOREIGN_ROW, Dead, Keep, Outcome, Remove, Wait, Write, of_type
from registry.transforms.embedding import columns, layout
from registry.transforms.embedding.calls import Embedded
from registry.transforms.embedding.layout import Layout
from registry.transforms.embedding.store import VectorFinder
from registry.transforms.embedding.writer import PassageWriter
from registry.transforms.per_row.settlement import Settler

# The delay of a row that waits for another chunk's call.
_AWAIT_SECONDS = 0.25


class PassageSettler(Settler):
    """A write's only value is an `Embedded`. The flush keeps the vectors of each write that ends as anything else."""

    def for_trial(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """A trial shows each row's first passage. It does not wait for the further calls of a long row."""
        return [_shown(outcome) for outcome in outcomes]

    def _change_target(self, tx: Transaction, outcomes: Sequence[Outcome]) -> list[Outcome]:
        ended = [_unless_unfinished(outcome) if type(outcome) is Write else outcome for outcome in outcomes]
        writes, removes = of_type(Write, ended), of_type(Remove, ended)
        confirmed = [keep for keep in of_type(Keep, ended) if keep.is_current]
        if not (writes or removes or confirmed):
            return ended
        pipeline, plan = self._pipeline, self._pipeline.deployed
        owners.lock_for_writing(tx, plan.target, ["SET CONSTRAINTS ALL IMMEDIATE", as_own_write(pipeline.id)])
        found = layout.read(tx, plan.target, plan.embedding.embedder)
        if found is None:
            raise RowmillError("the target has lost its column embedding")
        changed: dict[str, Outcome] = {}
        if found.newest.model != plan.embedding.embedder:
            # The model was changed after these rows were read.
            changed, writes = {write.claim.grain: Wait(write.claim) for write in writes}, []
        if writes and found.newest.dimensions is None:
            found = self._with_dimensions(tx, found, writes)
        if plan.embedding.embedder.known_dimensions is None:
            changed |= _of_other_length(writes, found.newest.dimensions)
            writes = [write for write in writes if write.claim.grain not in changed]

        writer = PassageWriter(tx, pipeline, found)
        if removes:
            for removal, error in tx.isolate_failures(removes, lambda part: writer.remove(_grains(part)))[1]:
                changed[removal.claim.grain] = Dead(removal.claim, "write", server_message(error))
        if writes:
            changed |= _write(tx, writer, writes)
        # Passages that stayed in place are still stamped with the generation that wrote them.
        if current := [*_grains(confirmed), *(writer.kept_in_place - changed.keys())]:
            tx.isolate_failures(
                current, lambda part: tx.run(self._restamp, grains=as_json(part), generation=pipeline.generation)
            )
        return [changed.get(outcome.claim.grain, outcome) for outcome in ended]

    def _with_dimensions(self, tx: Transaction, found: Layout, writes: list[Write]) -> Layout:
        """Take the length of the model's vectors from most of its first ones."""
        plan = self._pipeline.deployed
        embedded: list[Embedded] = [write.values[0] for write in writes]
        lengths = [len(vector) // FLOAT_BYTES for each in embedded for vector in each.vectors.values()]
        if not lengths:
            first_passages = [each.request.passages[0].hash for each in embedded]
            lengths = VectorFinder.for_plan(tx, self._pipeline).kept_dimensions(first_passages)
        return columns.set_dimensions(tx, plan.target, plan.embedding.embedder, mode(lengths)) if lengths else found


def _unless_unfinished(write: Write) -> Outcome:
    embedded: Embedded = write.values[0]
    if embedded.flaw:
        return Dead(write.claim, "validate", embedded.flaw)
    if embedded.request.awaited and not embedded.vectors:
        return Wait(write.claim, _AWAIT_SECONDS)
    return Wait(write.claim) if embedded.request.is_partial or embedded.request.awaited else write


def _shown(write: Outcome) -> Outcome:
    if type(write) is not Write:
        return Dead(write.claim, "request", "its text is empty") if type(write) is Remove else write
    embedded: Embedded = write.values[0]
    if embedded.flaw or embedded.request.awaited:
        return _unless_unfinished(write)
    return Write(write.claim, write.result_hash, [1, embedded.request.passages[0].text], write.saved_a_call)


def _of_other_length(writes: list[Write], dimensions: int | None) -> dict[str, Outcome]:
    size = (dimensions or 0) * FLOAT_BYTES
    return {
        write.claim.grain: Dead(write.claim, "validate", f"{flaw(vector, dimensions)}, as in the target")
        for write in writes
        for vector in write.values[0].vectors.values()
        if len(vector) != size
    }


def _write(tx: Transaction, writer: PassageWriter, writes: list[Write]) -> dict[str, Outcome]:
    """Write the rows, and return the outcomes of those that were not written."""
    parts, refused = tx.isolate_failures(writes, writer.write)
    changed: dict[str, Outcome] = {
        write.claim.grain: Dead(write.claim, "write", server_message(error)) for write, error in refused
    }
    foreign = {grain for part in parts for grain in part.foreign}
    outdated = {grain for part in parts for grain in part.outdated}
    for claim in (write.claim for write in writes if foreign or outdated):
        if claim.grain in foreign:
            # The inputs are not at fault, so the dead letter must not stop them from being tried again.
            claim.input_hash = None
            changed[claim.grain] = Dead(claim, "write", FOREIGN_ROW)
        elif claim.grain in outdated:
            changed[claim.grain] = Wait(claim)
    return changed


def _grains(outcomes: Sequence[Outcome]) -> list[str]:
    return [outcome.claim.grain for outcome in outcomes]
