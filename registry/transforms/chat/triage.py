"""Reading a chunk's rows, and deciding which of them need an answer."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from registry.capture import repeated_keys
from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.plans.grains import MAX_GRAIN_BYTES, TOO_LONG
from registry.queue.chunks import GUILTY_CRASHES
from registry.queue.outcomes import FOREIGN_ROW, Claim, Dead, Keep, Leave, Outcome, Remove, Stage, Wait
from registry.queue.rows import GrainRow
from registry.settings.model import Settings
from registry.state import failures
from registry.state.pipelines import Pipeline
from registry.transforms.chat.inputs import InputReader, is_unchanged
from registry.transforms.chat.members import MemberRenderer
from registry.transforms.chat.readers import grain_reader
from registry.transforms.chat.requests import Requests

_FIELDS = len(GrainRow._fields)


class Request(Struct, gc=False):
    """A distinct request, and the claims that need its answer."""

    hash: str
    body: bytes
    # The placeholders' values, kept only where rows are packed.
    texts: Sequence[str] | None
    claims: list[Claim]


class Read(NamedTuple):
    rows: list[tuple[Claim, Any]]
    unreadable: list[Outcome]

    @property
    def bytes_per_row(self) -> float:
        return sum(selected[0] or 0 for _, selected in self.rows) / max(1, len(self.rows))


class Triage:
    """For a dry run, groups need not be ready, and without `has_target` every row reads as never written."""

    def __init__(
        self,
        settings: Settings,
        pipeline: Pipeline,
        requests: Requests,
        *,
        is_dry: bool = False,
        has_target: bool = True,
    ) -> None:
        self._pipeline = pipeline
        self._plan = plan = pipeline.deployed
        self._requests = requests
        self._reader = grain_reader(settings, pipeline, has_target=has_target)
        self._stage: Stage = "members" if plan.group else "request"
        self._max_row_bytes = settings.max_row_bytes
        self._is_dry = is_dry
        self._keeps_texts = is_dry or plan.limits.rows_per_call > 1

    def read(self, tx: Transaction, claims: Sequence[Claim], total_bytes: int) -> Read:
        def read(some: Sequence[Claim]) -> list[tuple[Claim, Any]]:
            rows = self._reader.read(tx, some, total_bytes=total_bytes, row_bytes=self._max_row_bytes)
            return list(zip(some, rows, strict=True))

        parts, refused = tx.isolate_failures(claims, read)
        for claim, error in refused:
            if self._is_dry and isinstance(error, repeated_keys.RepeatedKey):
                raise repeated_keys.error_with_key(self._plan, claim.grain)
            claim.has_dead_letter = True
        return Read(
            [pair for part in parts for pair in part],
            [Dead(claim, self._stage, server_message(e)) for claim, e in refused],
        )

    def decide(self, read: Read, reconcile_id: int | None) -> list[Outcome | Request]:
        """One decision for each row. It takes no transaction, since JSONata may be slow."""
        # A compiled JSONata expression must stay on one thread.
        inputs = MemberRenderer(self._plan) if self._plan.group else InputReader(self._plan)
        decided: list[Outcome | Request] = [*read.unreadable]
        for claim, selected in read.rows:
            row = GrainRow._make(selected[:_FIELDS])
            try:
                decided.append(self._decide(inputs, reconcile_id, claim, row, selected[_FIELDS:]))
            except Exception as error:
                failures.write_to_log(self._pipeline.id, "row", error)
                decided.append(Dead(claim, self._stage, failures.describe(error)))
        return decided

    def _decide(
        self,
        inputs: InputReader | MemberRenderer,
        reconcile_id: int | None,
        claim: Claim,
        row: GrainRow,
        selected: Sequence[Any],
    ) -> Outcome | Request:
        claim.has_dead_letter = row.dead_letter_state is not None
        if row.size is None:
            return Remove(claim)
        if row.is_skipped and claim.force == "none":
            return Leave(claim)
        if self._plan.group and claim.grain.endswith(TOO_LONG):
            # The source may have no index that limits a group's key, so the target's index could refuse a paid answer.
            return Dead(claim, self._stage, f"its key is longer than {MAX_GRAIN_BYTES:,} bytes")
        if claim.crashes >= GUILTY_CRASHES:
            return Dead(claim, "call", f"{claim.crashes} workers died or failed while they had this row")
        if row.size > self._max_row_bytes:
            reason = f"its inputs hold {row.size:,} bytes, and max_row_bytes is {self._max_row_bytes:,}"
            return Dead(claim, self._stage, reason)
        if not row.fits:
            return Wait(claim)
        if row.is_foreign and not self._pipeline.adopted:
            return Dead(claim, "write", FOREIGN_ROW)
        try:
            texts, claim.input_hash = inputs.read(selected)
        except ValueError as error:
            return Dead(claim, self._stage, str(error))

        if claim.force == "none" and (row.input_hash or row.dead_letter_input_hash):
            # A reconciling backfill must not pay for an input that an edit added. A change to the row may.
            trusting = not claim.live and claim.backfill_id == reconcile_id
            if row.dead_letter_state != "requeued" and is_unchanged(
                row.dead_letter_input_hash, claim.input_hash, trusting
            ):
                return Leave(claim)
            if is_unchanged(row.input_hash, claim.input_hash, trusting):
                return Keep(claim)

        requests = self._requests
        body = requests.single(texts)
        request_hash = requests.hash(body)
        is_current = row.input_hash == claim.input_hash and row.result_hash == requests.result_hash(request_hash)
        if is_current and claim.force != "answers":
            return Keep(claim, is_current=True)
        if row.deferral and not self._is_dry:
            return row.deferral
        return Request(request_hash, body, texts if self._keeps_texts else None, [claim])


def merged(requests: Iterable[Request]) -> dict[str, Request]:
    """Merge identical requests, and return them by hash."""
    distinct: dict[str, Request] = {}
    for request in requests:
        if (first := distinct.setdefault(request.hash, request)) is not request:
            # The first claim decides whether the request is live, and whether a stored answer may be used.
            first.claims.insert(0 if request.claims[0].force == "answers" else len(first.claims), request.claims[0])
    return distinct
