"""Where the executor looks for answers that were paid for before."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

from registry.db.database import Transaction
from registry.queue.outcomes import Claim
from registry.spend import answers, in_flight
from registry.state.pipelines import Pipeline
from registry.transforms.per_row.answers import BadAnswer, Fields
from registry.transforms.per_row.calls import CallFormat
from registry.transforms.per_row.triage import Request


class AnswerStore:
    """The table `answers`, into which a flush puts each new answer before it writes the row."""

    # If true, a flush writes new answers straight to the target, and gives the others to `keep_unwritten`.
    keeps_only_unwritten: ClassVar[bool] = False

    def __init__(self, pipeline: Pipeline, format_: CallFormat) -> None:
        self._pipeline = pipeline
        self._format = format_

    def announce(self, tx: Transaction, lease_id: int, requests: Mapping[str, Request]) -> set[str]:
        """Tell other chunks of these requests, and return the hashes of those that another chunk is making."""
        return in_flight.announce(tx, lease_id, list(requests))

    def find(self, tx: Transaction, requests: Mapping[str, Request]) -> dict[str, Fields]:
        """Return the stored answers, by the hashes of their requests. Call it after `announce`."""
        forced = {
            hash_: request.claims[0].grain
            for hash_, request in requests.items()
            if request.claims[0].force == "answers"
        }
        texts = answers.stored(tx, [hash_ for hash_ in requests if hash_ not in forced])
        found = {}
        for hash_, text in (texts | answers.stored_since_marked(tx, self._pipeline.id, forced)).items():
            # The column may have been narrowed since the answer was stored.
            with suppress(BadAnswer):
                found[hash_] = self._format.read_stored(text)
        return found

    def keep_unwritten(self, tx: Transaction, bought: Sequence[tuple[Claim, Fields]]) -> None:
        """Store new answers that did not reach the target, in the transaction that ends their claims."""
        raise NotImplementedError
