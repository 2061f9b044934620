"""Writing one flush to PostgreSQL. All of this blocks, and may be repeated after any failure."""

import random
from collections import defaultdict

from registry.db.database import LOCK_TIMEOUT_MS, OWN_LOCK_TIMEOUT_MS, Database, Transaction
from registry.db.errors import is_lock_timeout, is_outage
from registry.db.statements import as_json
from registry.providers.pricing import total
from registry.queue import breaker, chunks, releases, trials
from registry.queue.outcomes import Dead, Keep, Outcome, Remove, Wait, Write, count_answerers, count_outcomes
from registry.spend import answers, in_flight, raised_bounds, reservations, token_stats
from registry.spend.answers import NewAnswer
from registry.spend.reservations import Receipt
from registry.state import counters, failures, leases, progress
from registry.transforms.per_row.answers import BadAnswer
from workers.calls.results import Flush
from workers.calls.work import PreparedPipeline

# The delays are spread out, so that the neighbours of a locked row are not retried together with it.
_WRITE_RETRY_SECONDS = (0.1, 2.0)

_Settled = dict[PreparedPipeline, list[Outcome]]


class FlushWriter:
    """Stores a flush's answers and writes its rows. Use the same writer for each attempt at a flush."""

    def __init__(self, db: Database, pipeline_id: int, flush: Flush) -> None:
        self._db = db
        self._pipeline_id = pipeline_id
        self._flush = flush
        self._leases = [chunk.lease for chunk in flush.chunks.values()]
        # The revision does not matter where this is used.
        self._any_prepared = next((chunk.prepared for chunk in flush.chunks.values()), None)
        self._last_error, self._errors = flush.last_error, flush.errors
        self._has_tried_to_settle = False

    def store_answers(self) -> None:
        """Commit the new answers and the receipts in a transaction of their own.

        Nothing about the target can then cause an answer to be bought again.
        """
        flush = self._flush
        unstored = {lease_id for lease_id, chunk in flush.chunks.items() if not chunk.prepared.stores_answers}
        bought = {
            answer.request_hash: NewAnswer(
                as_json(answer.fields), answer.provenance, answer.claims[0].grain, answer.claims[0].input_hash
            )
            for answer in flush.answers
            if answer.is_new and not (unstored and answer.claims[0].lease.id in unstored)
        }
        receipts = [Receipt(id_, *map(total, zip(*costs, strict=True))) for id_, costs in flush.receipts.items()]
        self._remember_for_failover(receipts)
        if self._any_prepared and (bought or receipts or flush.withdrawn):
            with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
                answers.store(tx, self._any_prepared.pipeline.name, bought)
                in_flight.withdraw(tx, list(flush.chunks), flush.withdrawn)
                reservations.account(tx, flush.number, receipts)
                token_stats.add(tx, flush.token_stats)
                for prepared in {chunk.prepared for chunk in flush.chunks.values()}:
                    raised_bounds.add(tx, prepared.pipeline, prepared.format.unshared_bounds)

    def write_rows(self) -> bool:
        """Write the answers to the target and end the claims, in one transaction. Return whether the breaker opened."""
        outcomes = self._flush.outcomes + self._outcomes_of_answers()
        if self._any_prepared and self._any_prepared.trial_id:
            self._settle_trials(outcomes)
            return False
        try:
            return self._settle(outcomes, LOCK_TIMEOUT_MS)
        except Exception as error:
            if is_outage(error):
                raise
            if is_lock_timeout(error):
                self._last_error = "writing: another session holds a lock on the target"
            else:
                self._last_error = f"writing: {failures.describe(error)}"
                self._errors += 1
                failures.write_to_log(self._pipeline_id, "write", error)
        # The target is locked, or has changed. The rows are claimed again later, and then find their answers stored.
        postponed = [
            Wait(outcome.claim, random.uniform(*_WRITE_RETRY_SECONDS), answered=type(outcome) is Write)
            if type(outcome) in (Write, Remove, Keep)
            else outcome
            for outcome in outcomes
        ]
        return self._settle(postponed, OWN_LOCK_TIMEOUT_MS)

    def _remember_for_failover(self, receipts: list[Receipt]) -> None:
        open_chunks = self._flush.chunks.values()
        by_id = {reservation.id: reservation for chunk in open_chunks for reservation in chunk.reservations}
        for receipt in receipts:
            if reservation := by_id.get(receipt.reservation_id):
                reservation.settle(self._flush.number, receipt)

    def _outcomes_of_answers(self) -> list[Outcome]:
        """Convert each answer to the values of the target's columns."""
        flush = self._flush
        revisions = {chunk.prepared for chunk in flush.chunks.values()}
        refiners = {prepared: prepared.format.refiner() for prepared in revisions}
        outcomes: list[Outcome] = []
        for answer in flush.answers:
            prepared = flush.chunks[answer.claims[0].lease.id].prepared
            result_hash = prepared.declared.request_builder.result_hash(answer.request_hash)
            answered_by = None if answer.is_of_declared_model else prepared.fallback_name
            try:
                values = refiners[prepared](answer.fields)
            except Exception as error:
                reason = str(error)
                if not isinstance(error, BadAnswer):
                    failures.write_to_log(self._pipeline_id, "answer", error)
                    reason = failures.describe(error)
                outcomes += [Dead(claim, "map", reason, as_json(answer.fields), result_hash) for claim in answer.claims]
                continue
            # The call counts as made for the first row. Any other rows with the same request have saved one.
            saved_a_call = not (answer.is_new or answer.claims[0].answered)
            for claim in answer.claims:
                outcomes.append(Write(claim, result_hash, values, saved_a_call, answered_by))
                saved_a_call = True
        return outcomes

    def _settle(self, outcomes: list[Outcome], lock_ms: int) -> bool:
        flush, pipeline_id = self._flush, self._pipeline_id
        is_repeat, self._has_tried_to_settle = self._has_tried_to_settle, True
        counts = counters.of_calls(flush.calls)
        with self._db.transaction(lock_ms=lock_ms) as tx:
            held = leases.fence(tx, self._leases)
            from_earlier_servers = self._give_back_stale_reads(tx, outcomes) if len(held) < len(self._leases) else set()
            if is_repeat:
                # The earlier attempt may have committed without our hearing of it, and others may hold its grains now.
                outcomes = self._still_claimed(tx, outcomes, held)
            settled = self._settle_by_revision(tx, outcomes, held)
            self._keep_unwritten(tx, settled)
            if ended := [lease_id for lease_id in flush.ended if lease_id in held or lease_id in from_earlier_servers]:
                # A failover brings back the claims that were settled in a lost commit, so those must be released.
                releases.release(tx, ended, [pipeline_id] if from_earlier_servers else [])

            # The rows that all workers share are locked last, and always in this order.
            breaker_opened = self._update_breaker(tx, settled)
            if flush.is_rate_limited and not flush.answers:
                progress.note_waiting(tx, pipeline_id)
            if self._last_error:
                progress.note_error(tx, pipeline_id, self._last_error, self._errors)
            if len(flush.ended) == len(flush.chunks):
                chunks.note_if_drained(tx, pipeline_id)
            all_settled = [outcome for of_revision in settled.values() for outcome in of_revision]
            if any(prepared.plan.distill for prepared in settled):
                counts |= count_answerers(all_settled)
            counters.add(tx, pipeline_id, counts | count_outcomes(all_settled))
        return breaker_opened

    def _settle_by_revision(self, tx: Transaction, outcomes: list[Outcome], lease_ids: set[int]) -> _Settled:
        """Settle the outcomes of these leases, each by the revision that its row was read under."""
        open_chunks = self._flush.chunks
        by_revision: _Settled = defaultdict(list)
        for outcome in outcomes:
            if (lease_id := outcome.claim.lease.id) in lease_ids:
                by_revision[open_chunks[lease_id].prepared].append(outcome)
        return {prepared: prepared.settler.settle(tx, its_outcomes) for prepared, its_outcomes in by_revision.items()}

    def _keep_unwritten(self, tx: Transaction, settled: _Settled) -> None:
        """Store the new answers that were meant to go straight to the target, and did not get there."""
        open_chunks = self._flush.chunks
        for prepared in {chunk.prepared for chunk in open_chunks.values()}:
            if prepared.store and prepared.store.keeps_only_unwritten:
                written = {id(outcome.claim) for outcome in settled.get(prepared, ()) if type(outcome) is Write}
                bought = [
                    (answer.claims[0], answer.fields)
                    for answer in self._flush.answers
                    if answer.is_new
                    and written.isdisjoint(map(id, answer.claims))
                    and open_chunks[answer.claims[0].lease.id].prepared is prepared
                ]
                prepared.store.keep_unwritten(tx, bought)

    def _still_claimed(self, tx: Transaction, outcomes: list[Outcome], lease_ids: set[int]) -> list[Outcome]:
        claimed = chunks.still_claimed(tx, self._pipeline_id, list(lease_ids))
        return [outcome for outcome in outcomes if (outcome.claim.lease.id, outcome.claim.grain) in claimed]

    def _give_back_stale_reads(self, tx: Transaction, outcomes: list[Outcome]) -> set[int]:
        """Give back the rows that were read before a restart or a failover, and return the ids of their leases.

        The rows are read again, and then find their answers stored.
        """
        lease_ids = leases.from_earlier_servers(tx, self._leases)
        waits: list[Outcome] = [
            Wait(outcome.claim, answered=type(outcome) is Write)
            for outcome in self._still_claimed(tx, outcomes, lease_ids)
        ]
        self._settle_by_revision(tx, waits, lease_ids)
        return lease_ids

    def _update_breaker(self, tx: Transaction, settled: _Settled) -> bool:
        """Open or close the breaker as the flush says, and show it the outcomes. Return whether those opened it."""
        flush, settings = self._flush, self._db.settings
        if opening := flush.opens_breaker:
            breaker.open_(tx, settings, opening.prepared.pipeline, opening.cause, opening.reason, opening.retry_after)
        elif flush.closes_breaker:
            breaker.close(tx, flush.closes_breaker.pipeline)
        elif probes := {lease_id for lease_id, chunk in flush.chunks.items() if chunk.is_probe}:
            for prepared, outcomes in settled.items():
                if any(type(outcome) is Write and outcome.claim.lease.id in probes for outcome in outcomes):
                    breaker.close(tx, prepared.pipeline)
        opened = False
        for prepared, outcomes in settled.items():
            if breaker.observe(tx, settings, prepared.pipeline, outcomes, flush.in_flight):
                opened = True
        return opened

    def _settle_trials(self, outcomes: list[Outcome]) -> None:
        flush = self._flush
        with self._db.transaction(lock_ms=OWN_LOCK_TIMEOUT_MS) as tx:
            held = leases.fence(tx, self._leases)
            if flush.opens_breaker and (trial_id := flush.opens_breaker.prepared.trial_id):
                trials.fail(tx, trial_id, flush.opens_breaker.reason)
            self._keep_unwritten(tx, {})
            for lease_id in held:
                prepared = flush.chunks[lease_id].prepared
                if prepared.trial_id:
                    its_outcomes = [outcome for outcome in outcomes if outcome.claim.lease.id == lease_id]
                    trials.record(tx, prepared.trial_id, prepared.settler.for_trial(its_outcomes))
                    receipts = (flush.receipts.get(each.id, ()) for each in flush.chunks[lease_id].reservations)
                    billed = sum(cost.nanodollars for costs in receipts for _, cost in costs)
                    trials.add_bill(tx, prepared.trial_id, billed)
            releases.end(tx, [lease_id for lease_id in flush.ended if lease_id in held])
            counters.add(tx, self._pipeline_id, counters.of_calls(flush.calls))
