"""Storing a batch's results, and ending the batch. The caller must have fenced the batch's lease."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from registry.db.database import Transaction
from registry.providers.pricing import Cost, total
from registry.queue import pending
from registry.queue.batches import batches, requests
from registry.queue.batches.batches import Batch
from registry.queue.batches.requests import BatchedRequest, SentCall
from registry.spend import answers, reservations
from registry.spend.answers import NewAnswer
from registry.spend.provenance import Provenance
from registry.state import counters, pipeline_updates
from registry.state.counters import CallOutcome


class FinishedCall(NamedTuple):
    call: SentCall
    outcome: CallOutcome
    billed: Cost
    # The valid answers as JSON with their provenance, by the hash of their request.
    answers: Mapping[str, tuple[str, Provenance]]
    leftovers: Sequence[BatchedRequest]


def store_results(tx: Transaction, batch: Batch, results: Sequence[FinishedCall]) -> None:
    """Store these calls' answers, and settle their part of the batch's reservation at the billed cost."""
    if not results:
        return
    answered = {hash_: each for result in results for hash_, each in result.answers.items()}
    origins = requests.origins(tx, list(answered))
    answers.store(tx, batch.pipeline, {hash_: NewAnswer(*answered[hash_], *row) for hash_, row in origins.items()})
    leftovers = [leftover for result in results for leftover in result.leftovers]
    requests.remove_calls(tx, batch.id, [result.call.id for result in results], leftovers)
    worst, billed = total(result.call.worst for result in results), total(result.billed for result in results)
    reservations.account_batch(tx, batch.id, worst, billed)
    counters.add(tx, batch.pipeline_id, counters.of_outcomes([result.outcome for result in results]))


def end(tx: Transaction, batch: Batch, *, answered: bool = False, delay: float = 0, forfeit: bool = False) -> None:
    """Delete a batch, and wake its parked grains after `delay` seconds. Those that find no answer ask again.

    The calls that have no stored result cost nothing, unless `forfeit` counts their reservation as spent.
    """
    batches.delete(tx, batch.id)
    _release(tx, batch.id, answered=answered, delay=delay, forfeit=forfeit)


def end_unsent(tx: Transaction, batch_ids: Sequence[int] = (), *, age: timedelta | None = None) -> list[int]:
    """End the batches that no provider has yet, among these and those older than `age`. Returns their ids.

    It costs nothing and needs no lease. Their grains are put into a new batch.
    """
    ended = batches.delete_filling(tx, batch_ids, age)
    for batch_id in ended:
        _release(tx, batch_id)
    return ended


def _release(
    tx: Transaction, batch_id: int, *, answered: bool = False, delay: float = 0, forfeit: bool = False
) -> None:
    requests.remove_all(tx, batch_id)
    pending.wake(tx, batch_id, answered=answered, delay=delay)
    reservations.release_batch(tx, batch_id, forfeit=forfeit)
    pipeline_updates.lift_budget_blocks(tx)
