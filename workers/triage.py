"""Reading a chunk's rows, and deciding for each whether it needs an answer at all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from registry import chains
from registry.database import Database, explain
from registry.ledger.chunks import GUILTY_CRASHES, Row, Situation
from registry.ledger.outcomes import Claim, Dead, Keep, Leave, Outcome, Remove, Stage, Wait
from registry.planning.grains import MAX_GROUP_KEY_BYTES, TOO_LONG
from registry.prompts.inputs import InputReader, is_unchanged
from registry.prompts.members import MemberRenderer
from workers.work import Job, Program

_UPSTREAM_SECONDS = 0.2
_FIELDS = len(Row._fields)


class SortedOut(NamedTuple):
    outcomes: list[Outcome]
    # By the hash of their request. Rows that ask the same share a job.
    jobs: dict[str, Job]
    bytes_per_row: float


def sort_out(db: Database, program: Program, claims: Sequence[Claim], found: Situation, total_bytes: int) -> SortedOut:
    most = db.settings.max_row_bytes
    with db.transaction() as tx:
        unsettled = chains.unsettled(tx, program.pipeline, claims)
        batches, refused = tx.isolating(
            claims,
            lambda some: zip(some, program.rows.read(tx, some, total_bytes=total_bytes, row_bytes=most), strict=True),
        )
    rows = [pair for batch in batches for pair in batch]
    decide = _Decider(program, found, most)
    outcomes: list[Outcome] = []
    for claim, error in refused:
        claim.has_letter = True
        outcomes.append(Dead(claim, decide.stage, explain(error)))

    jobs: dict[str, Job] = {}
    size = 0
    for claim, selected in rows:
        row = Row._make(selected[:_FIELDS])
        size += row.size or 0
        decided = decide(claim, row, selected[_FIELDS:])
        if claim.grain in unsettled and isinstance(decided, Job):
            outcomes.append(Wait(claim, _UPSTREAM_SECONDS))
        elif not isinstance(decided, Job):
            outcomes.append(decided)
        elif (job := jobs.setdefault(decided.hash, decided)) is not decided:
            # The first claim speaks for the job: whether it is live, and whether a stored answer will do.
            job.claims.insert(0 if claim.force == "answers" else len(job.claims), claim)
    return SortedOut(outcomes, jobs, size / max(1, len(rows)))


class _Decider:
    def __init__(self, program: Program, found: Situation, max_row_bytes: int) -> None:
        self._program = program
        self._inputs = MemberRenderer(program.plan) if program.plan.group else InputReader(program.plan)
        self.stage: Stage = "members" if program.plan.group else "request"
        self._reconcile_id = found.reconcile_id
        self._max_row_bytes = max_row_bytes
        self._packs = program.plan.limits.rows_per_call > 1

    def __call__(self, claim: Claim, row: Row, selected: Sequence[Any]) -> Outcome | Job:
        claim.has_letter = row.letter_state is not None
        if row.size is None and self.stage == "members" and claim.grain.endswith(TOO_LONG):
            return Dead(claim, self.stage, f"its key is longer than {MAX_GROUP_KEY_BYTES:,} bytes")
        if row.size is None:
            return Remove(claim)
        if row.is_skipped and claim.force == "none":
            return Leave(claim)
        if claim.crashes >= GUILTY_CRASHES:
            return Dead(claim, "call", f"{claim.crashes} workers died while they had this row")
        if row.size > self._max_row_bytes:
            fault = f"its inputs hold {row.size:,} bytes, and max_row_bytes is {self._max_row_bytes:,}"
            return Dead(claim, self.stage, fault)
        if not row.fits:
            return Wait(claim)
        if row.is_foreign and not self._program.pipeline.adopted:
            return Dead(claim, "write", "the target holds a row with this key that Rowmill did not write; see --adopt")
        try:
            texts, claim.input_hash = self._inputs.read(selected)
        except ValueError as error:
            return Dead(claim, self.stage, str(error))

        if claim.force == "none" and (row.input_hash or row.letter_input_hash):
            # A walk that only repairs must not pay for an input that an edit added; a change to the row may.
            trusting = not claim.live and claim.backfill_id == self._reconcile_id
            if row.letter_state != "requeued" and is_unchanged(row.letter_input_hash, claim.input_hash, trusting):
                return Leave(claim)
            if is_unchanged(row.input_hash, claim.input_hash, trusting):
                return Keep(claim)

        requests = self._program.requests
        body = requests.single(texts)
        request_hash = requests.hash(body)
        is_current = row.input_hash == claim.input_hash and row.result_hash == requests.result_hash(request_hash)
        if is_current and claim.force != "answers":
            return Keep(claim)
        return row.deferral or Job(request_hash, body, texts if self._packs else None, [claim])
