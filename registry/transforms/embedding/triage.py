"""Deciding which of a chunk's rows need their passages written."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json
from registry.plans import grains
from registry.queue.outcomes import Dead, Force, Keep, Leave, Mark, Remove, Wait
from registry.queue.rows import GrainRow
from registry.transforms.embedding import layout
from registry.transforms.embedding.requests import PassageRequest, PassageRequests
from registry.transforms.embedding.store import VectorFinder
from registry.transforms.per_row.triage import Decision, M, Read, Request, Triage

sql = Statements(__file__)

_INPUT_HASH, _RESULT_HASH = GrainRow._fields.index("input_hash"), GrainRow._fields.index("result_hash")


class PassageTriage(Triage):
    """A row's first passage holds its hashes. They count only while all its passages have the model's vectors."""

    _requests: PassageRequests

    def read(self, tx: Transaction, marks: Sequence[M], total_bytes: int) -> Read[M]:
        read = super().read(tx, marks, total_bytes)
        written = [mark.grain for mark, selected in read.rows if selected[_INPUT_HASH]]
        if not (written and (damaged := self._damaged(tx, written))):
            return read
        rows = [(mark, _as_unwritten(selected) if mark.grain in damaged else selected) for mark, selected in read.rows]
        return read._replace(rows=rows)

    def _damaged(self, tx: Transaction, written: list[str]) -> set[str]:
        plan, model = self._plan, self._plan.embedding.embedder
        # Reading the rows has locked the target.
        found = layout.read(tx, plan.target, model)
        if not (found and (column := found.column_of(model))):
            return set(written)
        in_target = grains.has_grain(plan, "target", "c.grain")
        statement = sql("damaged", target=plan.target, in_target=in_target, column=column.name)
        return set(tx.column(statement, grains=as_json(written)))

    def request_for(self, texts: Sequence[str], *, keeps_texts: bool) -> Decision:
        try:
            passages = self._requests.passages(texts)
        except ValueError as error:
            return partial(Dead, stage="request", error=str(error))
        return self._requests.request(passages, texts if keeps_texts else None) if passages else Remove

    def outdated(self, tx: Transaction, grains: list[str]) -> Iterator[str]:
        """Yield the grains for which a worker would change the target now."""
        while grains:
            with tx.by_index():
                read = self.read(tx, [Mark(grain) for grain in grains], self._max_row_bytes)
            yield from (mark.grain for mark, _ in read.unreadable)
            grains = []
            for (mark, selected), decision in zip(read.rows, self._decide_all(read, None, is_dry=False), strict=True):
                has_passages = GrainRow._make(selected[: len(GrainRow._fields)]).is_foreign is not None
                if decision is Wait:
                    grains.append(mark.grain)
                elif decision not in (Keep, Leave) and (has_passages or decision is not Remove):
                    yield mark.grain

    def dry_run(self, tx: Transaction, grains: Sequence[str], force: Force) -> dict[str, Request | None]:
        """Each request wants the passages that would be paid for, however many calls those need."""
        requests = super().dry_run(tx, grains, force)
        ours = {grain: cast(PassageRequest, request) for grain, request in requests.items() if request}
        hashes = {hash_ for request in ours.values() for hash_ in request.wanted}
        with tx.by_index():
            paid = set() if force == "answers" else VectorFinder.for_plan(tx, self._pipeline).found(hashes)
        for request in ours.values():
            self._requests.ask_for(
                request, {hash_: text for hash_, text in request.wanted.items() if hash_ not in paid}
            )
            if force != "answers":
                paid.update(request.wanted)
        return dict.fromkeys(requests) | {grain: request for grain, request in ours.items() if request.wanted}


def _as_unwritten(selected: Sequence[Any]) -> list[Any]:
    values = list(selected)
    values[_INPUT_HASH] = values[_RESULT_HASH] = None
    return values
