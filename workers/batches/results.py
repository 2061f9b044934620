"""Reading a batch's results, and storing the valid answers under the hashes of their requests."""

import re

from registry.db.database import Transaction
from registry.db.statements import as_json, storable
from registry.providers.batch_api import RemoteBatch
from registry.providers.bounds import ReplyBounds
from registry.providers.faults import Fault
from registry.providers.pricing import Cost, Pricing
from registry.providers.replies import Reply
from registry.queue.batches import lifecycle, requests
from registry.queue.batches.batches import Batch
from registry.queue.batches.lifecycle import FinishedCall
from registry.queue.batches.requests import MAX_FAILURES, BatchedRequest, SentCall
from registry.queue.dead_letters import MAX_RAW_ANSWER_CHARACTERS
from registry.settings.model import Provider, Settings
from registry.spend import provenance
from registry.spend.bills import OUTCOMES, bill
from registry.transforms.chat.answers import ReplyReader
from registry.transforms.per_row.answers import NoAnswer
from workers.batches.client import BatchResult

_CALL_ID = re.compile(r"-([0-9a-f]{32})$")


class BatchResultReader:
    """Stores a batch's results a page at a time, and keeps what the poller must know of the batch as a whole."""

    def __init__(self, settings: Settings, provider: Provider, batch: Batch, remote: RemoteBatch) -> None:
        self._batch = batch
        self._pricing = Pricing(provider, batch.recipe.model, batch.recipe.form, by_batch=True)
        self._reader = ReplyReader(batch.recipe.outputs)
        self.bounds = ReplyBounds(batch.recipe.form)
        self._all_failed = not remote.succeeded
        self._is_large = batch.calls >= settings.breaker_min_sample
        # The results seen so far that the provider counts as succeeded.
        self.successes = 0
        # Set if no call succeeded, for a reason that is no row's fault.
        self.common_fault: Fault | None = None

    def store(self, tx: Transaction, results: list[BatchResult]) -> None:
        responses = {
            match[1]: result.response
            for result in results
            if result.response and (match := _CALL_ID.search(result.custom_id))
        }
        self.successes += sum(result.has_succeeded for result in results)
        calls = requests.still_sent(tx, self._batch.id, list(responses))
        lifecycle.store_results(tx, self._batch, [self._finish(call, responses[call.id]) for call in calls.values()])

    def _finish(self, call: SentCall, response: Reply | Fault) -> FinishedCall:
        response = self.bounds.checked(call.worst, response)
        billed = bill(self._pricing, call.worst, response)
        if isinstance(response, Fault):
            return FinishedCall(call, OUTCOMES[response.kind], billed, {}, self._leftovers_of_fault(call, response))
        if len(call.hashes) == 1:
            return self._finish_single(call, response, billed)
        return self._finish_pack(call, response, billed)

    def _leftovers_of_fault(self, call: SentCall, fault: Fault) -> list[BatchedRequest]:
        is_common = fault.kind in ("setup", "throttled") or (fault.kind == "rejected" and self._is_large)
        if is_common and self._all_failed:
            # Counting this against the requests would soon send the whole batch live, at twice the price.
            self.common_fault = fault
            return []
        is_rows_fault = fault.kind in ("row", "rejected") and len(call.hashes) == 1
        return [BatchedRequest(hash_, MAX_FAILURES if is_rows_fault else call.failures + 1) for hash_ in call.hashes]

    def _finish_single(self, call: SentCall, reply: Reply, billed: Cost) -> FinishedCall:
        (hash_,) = call.hashes
        answer = self._reader.read_reply(reply)
        if isinstance(answer, NoAnswer):
            # The next chunk treats the reply as it would a live one, with a repair or a dead letter.
            leftover = BatchedRequest(
                hash_, call.failures, storable(reply.text, MAX_RAW_ANSWER_CHARACTERS), reply.ending
            )
            return FinishedCall(call, answer.outcome, billed, {}, [leftover])
        return FinishedCall(
            call, "ok", billed, {hash_: (as_json(answer), provenance.of_call(reply, billed, 1, None))}, []
        )

    def _finish_pack(self, call: SentCall, reply: Reply, billed: Cost) -> FinishedCall:
        read = zip(call.hashes, self._reader.read_pack_reply(reply, call.hashes), strict=True)
        origin = provenance.of_call(reply, billed, len(call.hashes), None)
        answers = {hash_: (as_json(fields), origin) for hash_, fields in read if fields}
        leftovers = [BatchedRequest(hash_, call.failures + 1) for hash_ in call.hashes if hash_ not in answers]
        return FinishedCall(call, "ok" if answers else "invalid", billed, answers, leftovers)
