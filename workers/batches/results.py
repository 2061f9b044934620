"""Reading a batch's results. Valid answers are stored, and the woken grains find them as they would any other."""

import re

from registry.db.database import Transaction
from registry.db.statements import as_json, storable
from registry.providers.batch_api import RemoteBatch
from registry.providers.bounds import ReplyBounds
from registry.providers.faults import Fault
from registry.providers.pricing import Cost, Pricing
from registry.providers.replies import Reply
from registry.queue.batches import lifecycle
from registry.queue.batches.lifecycle import Batch, Leftover, Returned, Sent
from registry.queue.batches.staging import MAX_FAILURES
from registry.queue.dead_letters import MAX_RAW_ANSWER_CHARACTERS
from registry.settings.model import Provider, Settings
from registry.spend.bills import OUTCOMES, bill
from registry.transforms.chat.answers import AnswerReader, NoAnswer
from workers.batches.client import BatchResult

_CALL = re.compile(r"-([0-9a-f]{32})$")


class BatchResultReader:
    def __init__(self, settings: Settings, provider: Provider, batch: Batch, remote: RemoteBatch) -> None:
        self._batch = batch
        self._pricing = Pricing(provider, batch.question.model, by_batch=True)
        self._reader = AnswerReader(batch.question.outputs)
        self.bounds = ReplyBounds(batch.question.form)
        self._all_failed = not remote.succeeded
        self._is_many = batch.calls >= settings.breaker_min_sample
        self.successes = 0
        # Set where nothing succeeded for a reason that is no row's.
        self.common_fault: Fault | None = None

    def take(self, tx: Transaction, results: list[BatchResult]) -> None:
        outcomes = {found[1]: each.response for each in results if (found := _CALL.search(each.custom_id))}
        self.successes += sum(isinstance(o, Reply) or bool(o and o.maybe_billed) for o in outcomes.values())
        sent = lifecycle.unreturned(tx, self._batch, list(outcomes))
        returned = [
            self._returned(sent[call], outcome) for call, outcome in outcomes.items() if outcome and call in sent
        ]
        lifecycle.take_back(tx, self._batch, returned)

    def _returned(self, sent: Sent, outcome: Reply | Fault) -> Returned:
        outcome = self.bounds.checked(sent.worst, outcome)
        billed = bill(self._pricing, sent.worst, outcome)
        if isinstance(outcome, Fault):
            return Returned(sent, OUTCOMES[outcome.kind], billed, {}, self._failed(sent, outcome))
        return (self._single if len(sent.hashes) == 1 else self._pack)(sent, outcome, billed)

    def _failed(self, sent: Sent, fault: Fault) -> list[Leftover]:
        """What is no row's fault must not send the whole batch live, at twice the price."""
        is_common = fault.kind in ("setup", "throttled") or (fault.kind == "rejected" and self._is_many)
        if is_common and self._all_failed:
            self.common_fault = fault
            return []
        is_rows = fault.kind in ("row", "rejected") and len(sent.hashes) == 1
        return [Leftover(hash_, MAX_FAILURES if is_rows else sent.failures + 1) for hash_ in sent.hashes]

    def _single(self, sent: Sent, reply: Reply, billed: Cost) -> Returned:
        """A reply without a valid answer is kept, so that the next chunk repairs it or ends it as a dead letter."""
        (hash_,) = sent.hashes
        answer = self._reader.read_reply(reply)
        if isinstance(answer, NoAnswer):
            leftover = Leftover(hash_, sent.failures, storable(reply.text, MAX_RAW_ANSWER_CHARACTERS), reply.ending)
            return Returned(sent, answer.outcome, billed, {}, [leftover])
        return Returned(sent, "ok", billed, {hash_: as_json(answer)}, [])

    def _pack(self, sent: Sent, reply: Reply, billed: Cost) -> Returned:
        read = zip(sent.hashes, self._reader.read_pack_reply(reply, sent.hashes), strict=True)
        answers = {hash_: as_json(fields) for hash_, fields in read if fields}
        leftovers = [Leftover(hash_, sent.failures + 1) for hash_ in sent.hashes if hash_ not in answers]
        return Returned(sent, "ok" if answers else "invalid", billed, answers, leftovers)
