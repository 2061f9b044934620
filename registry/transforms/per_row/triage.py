"""Reading a chunk's rows, and deciding which of them need an answer."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import psycopg
from msgspec import Struct

from registry.capture import repeated_keys
from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.plans.grains import MAX_GRAIN_BYTES, TOO_LONG
from registry.queue.chunks import MAX_CRASHES
from registry.queue.outcomes import FOREIGN_ROW, Claim, Dead, Force, Keep, Leave, Mark, Outcome, Remove, Stage, Wait
from registry.queue.rows import GrainRow
from registry.settings.model import Settings
from registry.state import failures
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.inputs import InputReader, is_unchanged
from registry.transforms.per_row.members import MemberRenderer
from registry.transforms.per_row.readers import grain_reader
from registry.transforms.per_row.requests import RequestBuilder

_FIELDS = len(GrainRow._fields)
_DRY_RUN_BYTES = 16_000_000


class Request(Struct, gc=False):
    """A distinct request, and the claims that need its answer."""

    hash: str
    body: bytes
    # The placeholders' values, kept only for packs, fallbacks and dry runs.
    texts: Sequence[str] | None
    # Empty in a dry run.
    claims: list[Claim]
    # The memory that it will take beside its body, if that is large: its answer, and what it keeps of its row.
    extra_bytes: int = 0
    # How many of a pack's places it takes.
    parts: int = 1

    @property
    def size(self) -> int:
        return len(self.body) + self.extra_bytes


# A request that has no claims yet, or a function that makes the outcome for a claim.
Decision = Request | Callable[[Claim], Outcome]
M = TypeVar("M", bound=Mark)

_KEEP_CURRENT = partial(Keep, is_current=True)


def _dead(stage: Stage, error: str) -> Decision:
    return partial(Dead, stage=stage, error=error)


class Read(NamedTuple, Generic[M]):
    """Each mark with what was selected for its grain, or with the error that reading the grain raised."""

    rows: list[tuple[M, Any]]
    unreadable: list[tuple[M, psycopg.Error]]

    @property
    def bytes_per_row(self) -> float:
        return sum(selected[0] or 0 for _, selected in self.rows) / max(1, len(self.rows))


class Triage:
    """Reads grains and decides what each needs. Workers pass their claims, and dry runs only name the grains.

    Without `has_target`, every grain reads as never written.
    """

    def __init__(
        self, settings: Settings, pipeline: Pipeline, requests: RequestBuilder, *, has_target: bool = True
    ) -> None:
        self._pipeline = pipeline
        self._plan = plan = pipeline.deployed
        self._requests = requests
        self._reader = grain_reader(settings, pipeline, has_target=has_target)
        self._stage: Stage = "members" if plan.group else "request"
        self._max_row_bytes = settings.max_row_bytes
        self._keeps_texts = plan.limits.rows_per_call > 1 or bool(plan.fallbacks)

    def read(self, tx: Transaction, marks: Sequence[M], total_bytes: int) -> Read[M]:
        """Read the marks' grains. Once `total_bytes` is reached, the remaining grains come without their inputs."""

        def read_part(part: Sequence[M]) -> list[tuple[M, Any]]:
            rows = self._reader.read(tx, part, total_bytes=total_bytes, row_bytes=self._max_row_bytes)
            return list(zip(part, rows, strict=True))

        parts, unreadable = tx.isolate_failures(marks, read_part)
        return Read([pair for part in parts for pair in part], unreadable)

    def decide(self, read: Read[Claim], reconcile_id: int | None) -> list[Outcome | Request]:
        """Return each claim's outcome, or the request that it needs. Call it outside a transaction: JSONata is slow."""
        decided: list[Outcome | Request] = []
        for claim, error in read.unreadable:
            # Its dead letter could not be read either, so assume that it has one.
            claim.has_dead_letter = True
            decided.append(Dead(claim, self._stage, server_message(error)))
        for (claim, _), decision in zip(read.rows, self._decide_all(read, reconcile_id, is_dry=False), strict=True):
            if isinstance(decision, Request):
                decision.claims.append(claim)
                decided.append(decision)
            else:
                decided.append(decision(claim))
        return decided

    def dry_run(self, tx: Transaction, grains: Sequence[str], force: Force) -> dict[str, Request | None]:
        """Return the request that each grain would make in a backfill, or None if it would make none.

        Nothing is claimed or written, and groups need not be ready. Grains that do not fit in memory are left out.
        """
        if not grains:
            return {}
        with tx.by_index():
            read = self.read(tx, [Mark(grain, force=force) for grain in grains], _DRY_RUN_BYTES)
        requests: dict[str, Request | None] = dict.fromkeys(grains)
        for mark, error in read.unreadable:
            if isinstance(error, repeated_keys.RepeatedKey):
                raise repeated_keys.error_with_key(self._plan, mark.grain)
        for (mark, _), decision in zip(read.rows, self._decide_all(read, None, is_dry=True), strict=True):
            if isinstance(decision, Request):
                requests[mark.grain] = decision
            elif decision is Wait:
                del requests[mark.grain]
        return requests

    def _decide_all(self, read: Read[M], reconcile_id: int | None, *, is_dry: bool) -> list[Decision]:
        # A compiled JSONata expression must stay on one thread.
        inputs = MemberRenderer(self._plan) if self._plan.group else InputReader(self._plan)
        decisions = []
        for mark, selected in read.rows:
            row = GrainRow._make(selected[:_FIELDS])
            try:
                decisions.append(self._decide(inputs, reconcile_id, mark, row, selected[_FIELDS:], is_dry))
            except Exception as error:
                failures.write_to_log(self._pipeline.id, "row", error)
                decisions.append(_dead(self._stage, failures.describe(error)))
        return decisions

    def _decide(
        self,
        inputs: InputReader | MemberRenderer,
        reconcile_id: int | None,
        mark: Mark,
        row: GrainRow,
        selected: Sequence[Any],
        is_dry: bool,
    ) -> Decision:
        mark.has_dead_letter = row.dead_letter_state is not None
        if row.size is None:
            return Remove
        if row.is_skipped and mark.force == "none":
            return Leave
        if self._plan.group and mark.grain.endswith(TOO_LONG):
            # The source may have no index that limits a group's key, so the target's index could refuse a paid answer.
            return _dead(self._stage, f"its key is longer than {MAX_GRAIN_BYTES:,} bytes")
        if mark.crashes >= MAX_CRASHES:
            return _dead("call", f"{mark.crashes} workers died or failed while they had this row")
        if row.size > self._max_row_bytes:
            reason = f"its inputs hold {row.size:,} bytes, and max_row_bytes is {self._max_row_bytes:,}"
            return _dead(self._stage, reason)
        if not row.fits:
            return Wait
        if row.is_foreign and not self._pipeline.adopted:
            return _dead("write", FOREIGN_ROW)
        try:
            texts, mark.input_hash = inputs.read(selected)
        except ValueError as error:
            return _dead(self._stage, str(error))

        if mark.force == "none" and (row.input_hash or row.dead_letter_input_hash):
            # A reconciling backfill must not pay for an input that an edit added. A change to the row may.
            trust_new_inputs = not mark.live and mark.backfill_id == reconcile_id
            if row.dead_letter_state != "requeued" and is_unchanged(
                row.dead_letter_input_hash, mark.input_hash, trust_new_inputs
            ):
                return Leave
            if is_unchanged(row.input_hash, mark.input_hash, trust_new_inputs):
                return Keep

        request = self.request_for(texts, keeps_texts=is_dry or self._keeps_texts)
        if not isinstance(request, Request):
            return request
        if (
            row.input_hash == mark.input_hash
            and mark.force != "answers"
            and self._holds_answer(mark, row, request.hash)
        ):
            return _KEEP_CURRENT
        if row.deferral and not is_dry:
            return row.deferral
        return request

    def _holds_answer(self, mark: Mark, row: GrainRow, request_hash: str) -> bool:
        """Return whether the target's row holds the answer to this request."""
        return row.result_hash == self._requests.result_hash(request_hash)

    def request_for(self, texts: Sequence[str], *, keeps_texts: bool) -> Decision:
        """Return the request of a row with these inputs, or the outcome of a row that can have none."""
        body = self._requests.single(texts)
        return Request(self._requests.hash(body), body, texts if keeps_texts else None, [])


def merged(requests: Iterable[Request]) -> dict[str, Request]:
    """Merge identical requests, and return them by hash."""
    distinct: dict[str, Request] = {}
    for request in requests:
        if (first := distinct.setdefault(request.hash, request)) is not request:
            # The first claim decides whether the request is live, and whether a stored answer may be used.
            first.claims.insert(0 if request.claims[0].force == "answers" else len(first.claims), request.claims[0])
    return distinct
