"""Turning an offer into a chunk: taking its lease and claiming rows. All of this blocks."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.errors import RowmillError
from registry.queue import breaker, chunks, releases, trials
from registry.queue.chunks import QueueState
from registry.queue.outcomes import Claim
from registry.settings.model import Settings
from registry.state import leases, pipelines
from registry.state.leases import Lease, Offer
from workers.calls.work import Chunk, PreparedPipeline


class Backlog(NamedTuple):
    """A pipeline has more rows than a chunk held, and competes with other pipelines for this provider's permits."""

    provider: str
    is_live: bool


class Claimed(NamedTuple):
    chunk: Chunk
    claims: list[Claim]
    queue: QueueState
    # A trial's rows were read when the trial was made, so the inputs of its claims are known already.
    trial_texts: list[list[str]] | None = None
    # What the worker has offered to itself, so that it goes on with the pipeline's backlog.
    next_offers: Sequence[Offer] = ()

    def backlog(self, wanted_rows: int) -> Backlog | None:
        """A pipeline with limits of its own is left out, since it can use them fully only if it never waits in line."""
        prepared = self.chunk.prepared
        limits = prepared.plan.limits
        has_own_limits = limits.rate_rpm or limits.rate_tpm or limits.max_concurrency or prepared.recipe.is_local
        if len(self.claims) < wanted_rows or has_own_limits or self.trial_texts or not self.queue.shares_provider:
            return None
        return Backlog(prepared.recipe.provider, all(claim.live for claim in self.claims))


def claim_chunk(
    db: Database,
    holder: str,
    offer: Offer,
    cached: PreparedPipeline | None,
    rows: int,
    may_take_suspects: bool,
    enough_workers: int | None,
) -> Claimed | None:
    """Take the offer's lease and claim up to `rows` rows, or a probe if the breaker is open.

    The claims are committed before any row is read, so that a row that kills this process has the crash counted.
    `cached` is used if it is still the pipeline's current revision.
    """
    settings, pipeline_id = db.settings, offer.pipeline_id
    assert pipeline_id
    with db.transaction() as tx:
        lease = leases.take(tx, offer.id, holder, settings.lease_seconds)
        if lease is None:
            return None
        queue = chunks.queue_state(tx, pipeline_id)
        may_call = queue.may_call and queue.environment == settings.environment
        # While a fallback answers, the declared model is probed as in any other pause.
        probe = None if queue.may_call and not queue.fallback else breaker.take_probe(tx, settings, pipeline_id)
        prepared = _current_revision(tx, settings, pipeline_id, lease, queue, cached) if may_call or probe else None
        if prepared and queue.fallback and not probe:
            prepared = _fallback(tx, settings, prepared, queue.fallback)
        if prepared:
            claims = []
            if not probe:
                claims = chunks.claim(tx, pipeline_id, lease, queue, rows, suspects=may_take_suspects)
            elif probe.takes_a_row:
                claims = chunks.claim(
                    tx, pipeline_id, lease, queue, 1, suspects=may_take_suspects, newest=probe.takes_the_newest
                )
            if claims or (probe and not probe.needs_a_row):
                chunk = Chunk(
                    lease,
                    prepared,
                    is_probe=bool(probe),
                    tests_the_provider=not claims,
                    has_suspects=bool(claims) and claims[0].crashes >= chunks.SUSPECT_CRASHES,
                )
                if probe or len(claims) < rows or prepared.recipe.is_local:
                    return Claimed(chunk, claims, queue)
                return Claimed(chunk, claims, queue, None, chunks.offer_next(tx, pipeline_id, queue, enough_workers))
            if probe and not queue.has_pending:
                breaker.close(tx, prepared.pipeline)
        releases.end(tx, [lease.id])
    return None


def _current_revision(
    tx: Transaction,
    settings: Settings,
    pipeline_id: int,
    lease: Lease,
    queue: QueueState,
    cached: PreparedPipeline | None,
) -> PreparedPipeline | None:
    """If this worker cannot run the pipeline, open the breaker and return None."""
    if cached and cached.server_started_at == lease.server_started_at and cached.pipeline.revision == queue.revision:
        return cached
    pipeline = pipelines.by_id(tx, pipeline_id)
    assert pipeline, "the lease keeps it from being deleted"
    try:
        return PreparedPipeline(settings, pipeline, lease.server_started_at)
    except RowmillError as error:
        breaker.open_(tx, settings, pipeline, "setup", f"on a worker, {error}")
        return None


def _fallback(
    tx: Transaction, settings: Settings, declared: PreparedPipeline, position: int
) -> PreparedPipeline | None:
    """If this worker cannot call the fallback model, go on to the next one and return None."""
    try:
        return declared.fallback(settings, position)
    except RowmillError as error:
        breaker.skip_fallback(tx, declared.pipeline.asking_fallback(position), f"on a worker, {error}")
        return None


def claim_trial(db: Database, holder: str, offer: Offer) -> Claimed | None:
    """Take the offer's lease, and with it the rows of its trial that are due."""
    assert offer.pipeline_id
    with db.transaction() as tx:
        lease = leases.take(tx, offer.id, holder, db.settings.lease_seconds)
        if lease is None:
            return None
        trial, pipeline = trials.leased(tx, lease), pipelines.by_id(tx, offer.pipeline_id)
        if trial and pipeline and (rows := trials.due(tx, trial.id)):
            # No real revision is 0, so nothing that happens to the trial can pause or block the pipeline.
            draft = structs.replace(pipeline, plan=trial.plan, revision=0)
            try:
                prepared = PreparedPipeline(db.settings, draft, lease.server_started_at, trial.id)
            except RowmillError as error:
                trials.fail(tx, trial.id, f"on a worker, {error}")
            else:
                claims = [
                    Claim(row.grain, live=True, force="inputs", attempts=row.attempts, lease=lease) for row in rows
                ]
                texts = [row.texts for row in rows]
                return Claimed(Chunk(lease, prepared), claims, chunks.queue_state(tx, pipeline.id), texts)
        releases.end(tx, [lease.id])
    return None
