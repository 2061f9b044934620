"""What the parts of a review share: reading rows with their answers, training, and storing under a fence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from registry.capture import correction_triggers
from registry.db.database import OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.db.statements import Statements
from registry.learning.distillation.shapes import MAX_POOL_TEXTS, Answer, Example
from registry.plans import grains
from registry.plans.distill import STUDENT
from registry.queue import distillations
from registry.queue.distillations import Distillation
from registry.queue.outcomes import Force
from registry.spend import answers
from registry.state import leases
from registry.state.leases import Lease
from registry.state.pipelines import Pipeline
from registry.transforms.distillation import examples
from registry.transforms.distillation.examples import NewExample
from registry.transforms.distillation.labels import Labels, text_of
from registry.transforms.distillation.messages import TrainingWork
from registry.transforms.distillation.triage import StudentTriage
from registry.transforms.per_row.requests import RequestBuilder

sql = Statements(__file__)

_READ_AT_ONCE = 1000

# Takes a piece of work to the training subprocess, and returns its result. Raises SubprocessFailed.
Trainer = Callable[[bytes], bytes]


class Superseded(Exception):
    """An edit, the erasure of a row that it learned from, or the loss of the lease has made the review's work void."""


class Row(NamedTuple):
    """A grain as the source has it now, with the stored answer to its request."""

    grain: str
    request_hash: str
    text: str
    answer: Answer | None
    nanodollars: int | None = None

    @property
    def example(self) -> Example:
        assert self.answer
        return Example(self.text, self.answer)


class Study:
    """One review's access to a pipeline's distillation. No transaction stays open between its methods."""

    def __init__(
        self,
        db: Database,
        lease: Lease,
        pipeline: Pipeline,
        state: Distillation,
        requests: RequestBuilder,
        trainer: Trainer,
    ) -> None:
        self.db, self.pipeline, self.state = db, pipeline, state
        self._lease, self._requests, self._trainer = lease, requests, trainer
        self.labels = Labels(pipeline.deployed)
        self.task = self.labels.task(seed=state.seed, threads=db.settings.training_threads)

    @contextmanager
    def storing(self) -> Iterator[Transaction]:
        """Open a transaction for the results of the work so far, and read `state` again at its end."""
        with self.db.transaction(bulk=True, lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            if not (leases.fence(tx, [self._lease]) and distillations.fence(tx, self.state)):
                raise Superseded
            yield tx
            stored = distillations.current(tx, self.pipeline.id)
        assert stored
        self.state = stored

    def train(self, work: TrainingWork, result_type: Any) -> Any:
        return msgspec.msgpack.decode(self._trainer(msgspec.msgpack.encode(work)), type=result_type)

    @cached_property
    def _triage(self) -> StudentTriage:
        return StudentTriage(self.db.settings, self.pipeline, self._requests)

    def read(self, wanted: Sequence[str], force: Force = "answers") -> dict[str, Row]:
        """Return those of the grains that would make a request under this force, in order."""
        rows: dict[str, Row] = {}
        for start in range(0, len(wanted), _READ_AT_ONCE):
            page = wanted[start : start + _READ_AT_ONCE]
            while page:
                with self.db.transaction(bulk=True) as tx:
                    decided = self._triage.dry_run(tx, page, force)
                    requests = {grain: request for grain, request in decided.items() if request}
                    stored = answers.with_provenance(tx, [request.hash for request in requests.values()])
                for grain, request in requests.items():
                    found = stored.get(request.hash)
                    answer = self.labels.read(found.text) if found else None
                    cost = found.provenance.nanodollars if found and found.provenance else None
                    rows[grain] = Row(grain, request.hash, text_of(request.texts or ()), answer, cost)
                page = [grain for grain in page if grain not in decided]
        return rows

    def corrections(self) -> list[Row]:
        """Return the rows that people have corrected, each with what the target holds as its answer."""
        plan = self.pipeline.deployed
        pieces = {"target": plan.target, "in_target": grains.has_grain(plan, "target", "c.grain")}
        statement = sql("corrected", values=correction_triggers.output_values(plan), **pieces)
        with self.db.transaction(bulk=True) as tx:
            held = dict(tx.tuples(statement, id=self.pipeline.id, most=MAX_POOL_TEXTS))
        rows = (row._replace(answer=self.labels.read(held[grain])) for grain, row in self.read(list(held)).items())
        return [row for row in rows if row.answer]

    def add_examples(self, tx: Transaction, rows: Sequence[NewExample]) -> None:
        """Keep these examples, except those that have been erased since they were read. Call it while `storing`."""
        erased = distillations.erased_among(tx, self.state.id, [row.grain for row in rows])
        examples.add(tx, self.state.id, [row for row in rows if row.grain not in erased])

    def has_student_rows(self, tx: Transaction) -> bool:
        """The transaction must be `bulk`."""
        return bool(tx.value(sql("has_student_rows", target=self.pipeline.deployed.target), student=STUDENT))

    def count_new_corrections(self, tx: Transaction) -> int:
        return int(tx.value(sql("count_new_corrections"), id=self.pipeline.id, since=self.state.tried_at))

    def note_training(self, tx: Transaction, newest_example: int, rows: int, paid_for: Sequence[Row]) -> None:
        """Record what a training has known, so that the next one waits for enough new answers."""
        costs = [row.nanodollars for row in paid_for if row.nanodollars is not None]
        distillations.update(
            tx,
            self.state.id,
            tried_through=newest_example,
            tried_rows=rows,
            tried_at=tx.now(),
            row_nanodollars=sum(costs) // len(costs) if costs else self.state.row_nanodollars,
        )
