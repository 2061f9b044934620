"""Reading a batch's results, and storing the valid answers under the hashes of their requests."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable

from registry.db.database import Transaction
from registry.db.statements import as_json, storable
from registry.plans.recipes import ChatRecipe, EmbeddingRecipe
from registry.providers.batch_api import RemoteBatch
from registry.providers.bounds import ReplyBounds
from registry.providers.dialects import dialect_of
from registry.providers.embeddings import VectorReply, flaw
from registry.providers.faults import Fault
from registry.providers.pricing import Cost, Pricing
from registry.providers.replies import Reply
from registry.queue.batches import lifecycle, requests, staging
from registry.queue.batches.batches import Batch
from registry.queue.batches.lifecycle import FinishedCall
from registry.queue.batches.requests import MAX_FAILURES, BatchedRequest, SentCall
from registry.queue.dead_letters import MAX_RAW_ANSWER_CHARACTERS
from registry.settings.model import Settings
from registry.settings.providers import Provider
from registry.spend import provenance, vectors
from registry.spend.bills import OUTCOMES, bill
from registry.spend.vectors import BoughtVector
from registry.transforms.chat.answers import ReplyReader
from registry.transforms.embedding.calls import with_credible_usage
from registry.transforms.per_row.answers import NoAnswer
from workers.batches.client import BatchResult

_CALL_ID = re.compile(r"-([0-9a-f]{32})$")


class BatchResultReader(ABC):
    """Stores a batch's results a page at a time, and keeps what the poller must know of the batch as a whole."""

    results_at_once = 2000
    # Subclasses set these. Each function takes the worst cost of a call.
    max_reply_bytes: Callable[[Cost], int]
    _checked: Callable[[Cost, Reply | Fault], Reply | Fault]
    _pricing: Pricing

    def __init__(self, settings: Settings, batch: Batch, remote: RemoteBatch) -> None:
        self._batch = batch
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
        lifecycle.store_results(
            tx, self._batch, [self._finish(tx, call, responses[call.id]) for call in calls.values()]
        )

    def _finish(self, tx: Transaction, call: SentCall, response: Reply | Fault) -> FinishedCall:
        response = self._checked(call.worst, response)
        billed = bill(self._pricing, call.worst, response)
        if isinstance(response, Fault):
            return FinishedCall(call, OUTCOMES[response.kind], billed, {}, self._leftovers_of_fault(call, response))
        return self._finish_reply(tx, call, response, billed)

    @abstractmethod
    def _finish_reply(self, tx: Transaction, call: SentCall, reply: Reply, billed: Cost) -> FinishedCall: ...

    def _leftovers_of_fault(self, call: SentCall, fault: Fault) -> list[BatchedRequest]:
        is_common = fault.kind in ("setup", "throttled") or (fault.kind == "rejected" and self._is_large)
        if is_common and self._all_failed:
            # Counting this against the requests would soon send the whole batch live, at twice the price.
            self.common_fault = fault
            return []
        is_rows_fault = fault.kind in ("row", "rejected") and len(call.hashes) == 1
        return [BatchedRequest(hash_, MAX_FAILURES if is_rows_fault else call.failures + 1) for hash_ in call.hashes]


class _ChatResults(BatchResultReader):
    def __init__(self, settings: Settings, provider: Provider, batch: Batch, remote: RemoteBatch) -> None:
        super().__init__(settings, batch, remote)
        recipe = batch.recipe
        assert isinstance(recipe, ChatRecipe)
        self._pricing = Pricing(provider, recipe.model, recipe.form, by_batch=True)
        self._reader = ReplyReader(recipe.outputs)
        self._guard = dialect_of(provider).context_guard()
        bounds = ReplyBounds(recipe.form)
        self.max_reply_bytes, self._checked = bounds.body_bytes, bounds.checked

    def _finish_reply(self, tx: Transaction, call: SentCall, reply: Reply, billed: Cost) -> FinishedCall:
        if self._was_truncated(tx, call, reply):
            # As live calls, a pack's rows are tried alone, and a row that is too long becomes a dead letter.
            return FinishedCall(call, "invalid", billed, {}, [BatchedRequest(h, MAX_FAILURES) for h in call.hashes])
        if len(call.hashes) == 1:
            return self._finish_single(call, reply, billed)
        return self._finish_pack(call, reply, billed)

    def _was_truncated(self, tx: Transaction, call: SentCall, reply: Reply) -> bool:
        if not (self._guard and self._guard.may_be_truncated(call.worst.input_tokens, reply.tokens)):
            return False
        return bool(self._guard.truncation(requests.body_of(tx, self._batch.id, call.id).encode(), reply.tokens))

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


class _EmbeddingResults(BatchResultReader):
    # A result holds hundreds of vectors.
    results_at_once = 2

    def __init__(self, settings: Settings, provider: Provider, batch: Batch, remote: RemoteBatch) -> None:
        super().__init__(settings, batch, remote)
        recipe, api = batch.recipe, staging.embedding_api_of(provider, batch.recipe)
        assert api and isinstance(recipe, EmbeddingRecipe)
        self._model = recipe.embedder
        self._pricing = Pricing(provider, recipe.model, by_batch=True)
        self.max_reply_bytes = api.max_reply_bytes
        self._checked = with_credible_usage

    def _finish_reply(self, tx: Transaction, call: SentCall, reply: Reply, billed: Cost) -> FinishedCall:
        """Keep the good vectors. A row that then lacks one asks for it live, where a fault can be attributed."""
        assert isinstance(reply, VectorReply)
        texts = json.loads(requests.body_of(tx, self._batch.id, call.id))["input"]
        good = [
            BoughtVector(vectors.passage_hash(text), None, vector)
            for text, vector in zip(texts, reply.for_texts(len(texts)), strict=True)
            if vector and not flaw(vector, self._model.known_dimensions)
        ]
        vectors.keep(tx, self._batch.pipeline, self._model.digest, good)
        leftovers = [BatchedRequest(hash_, MAX_FAILURES) for hash_ in call.hashes] if len(good) < len(texts) else []
        return FinishedCall(call, "ok" if good else "invalid", billed, {}, leftovers)


_READERS: dict[type, type[_ChatResults | _EmbeddingResults]] = {
    ChatRecipe: _ChatResults,
    EmbeddingRecipe: _EmbeddingResults,
}


def result_reader(settings: Settings, provider: Provider, batch: Batch, remote: RemoteBatch) -> BatchResultReader:
    return _READERS[type(batch.recipe)](settings, provider, batch, remote)
