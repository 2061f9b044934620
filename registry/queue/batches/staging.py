"""Putting a chunk's calls into batches. Their grains are then parked in `pending` until the batch ends."""

from collections.abc import Sequence

from registry.db.database import Transaction
from registry.errors import RowmillError
from registry.plans.plan import Plan
from registry.plans.recipes import EmbeddingRecipe, RowRecipe
from registry.providers.dialects import dialect_of
from registry.providers.embeddings import EmbeddingApi, embedding_api
from registry.queue import over_budget
from registry.queue.batches import batches, requests
from registry.queue.batches.batches import OpenBatch
from registry.queue.batches.requests import NewCall
from registry.settings.model import Settings
from registry.settings.providers import Provider
from registry.spend import budgets
from registry.state.pipelines import Pipeline

_LOCK_BACKFILL = "SELECT pg_advisory_xact_lock(hashtext('rowmill.batches'), hashtext(%(id)s::text))"


def is_offered(provider: Provider) -> bool:
    """Return whether Rowmill can send batches to this provider."""
    return dialect_of(provider).batch_api() is not None


def embedding_api_of(provider: Provider, recipe: RowRecipe) -> EmbeddingApi | None:
    """Return the API that a batch's calls use, if they ask for embeddings."""
    if not isinstance(recipe, EmbeddingRecipe):
        return None
    return embedding_api(recipe.provider, provider, recipe.model, recipe.embedder.dimensions)


def needs_downloads(provider: Provider, recipe: RowRecipe) -> bool:
    """Return whether workers must download the recipe's documents, which they do only for live calls."""
    by_url = any(attached.kind == "document" and not attached.is_bytea for attached in recipe.attachments.values())
    return by_url and not dialect_of(provider).takes_document_urls


def takes_chat_calls(provider: Provider, recipe: RowRecipe) -> bool:
    """Return whether a chat recipe's calls can be sent to this provider in batches."""
    return is_offered(provider) and not needs_downloads(provider, recipe)


def require_offered(settings: Settings, plan: Plan) -> None:
    """Raise RowmillError if `--batch` cannot be used with this plan."""
    if not plan.recipe.costs_money:
        raise RowmillError("--batch is for a pipeline that calls a model")
    if plan.per_row.is_local:
        raise RowmillError("--batch is for a provider's model, and this pipeline runs on the workers")
    if not is_offered(provider := settings.provider(plan.per_row.provider)):
        name = plan.per_row.provider
        has = provider.api if provider.takes_batches else "none that Rowmill can use"
        raise RowmillError(f"--batch needs the API of OpenAI or Anthropic, and the provider {name} has {has}")
    if (embeddings := embedding_api_of(provider, plan.per_row)) and not embeddings.batch_api():
        raise RowmillError(f"--batch is not offered for the embeddings of the provider {plan.per_row.provider}")
    if needs_downloads(provider, plan.per_row):
        raise RowmillError("--batch cannot send this provider a document by its URL; keep the PDFs in a bytea column")


class Stager:
    """Fills a backfill's batches. Creating a stager makes other chunks' stagers wait until the transaction ends."""

    def __init__(
        self,
        tx: Transaction,
        settings: Settings,
        pipeline: Pipeline,
        limits: Sequence[budgets.Ceiling],
        backfill_id: int,
    ) -> None:
        self._tx, self._pipeline, self._limits, self._backfill_id = tx, pipeline, limits, backfill_id
        self._environment = settings.environment
        provider = settings.provider(pipeline.deployed.per_row.provider)
        api = dialect_of(provider).batch_api()
        assert api
        self._max_bytes = api.max_bytes
        self._max_calls = min(api.max_calls, provider.max_batch_requests or api.max_calls)
        if embeddings := embedding_api_of(provider, pipeline.deployed.per_row):
            self._max_calls = min(self._max_calls, embeddings.max_batch_calls)
        tx.run(_LOCK_BACKFILL, id=backfill_id)

    def stage(self, calls: Sequence[NewCall]) -> list[int | None]:
        """Add as many calls as the budgets and the backfill's window allow, and return the batch that each waits for.

        A call that was not added waits for the oldest batch, whose end will make room. It gets None if the backfill has
        no batch, which means that the budget is spent.
        """
        tx = self._tx
        batch_ids: list[int | None] = []
        remaining = calls[: batches.room_in_window(tx, self._backfill_id)]
        while remaining:
            batch = batches.find_or_open(tx, self._pipeline, self._backfill_id, self._environment)
            fitting = self._fitting(batch, remaining)
            added = self._reserve_and_add(batch, fitting) if fitting else 0
            batch_ids += [batch.id] * added
            if added < len(fitting):
                batches.delete_if_empty(tx, batch.id)
                break
            remaining = remaining[added:]
            if remaining:
                batches.seal(tx, batch.id)
        if left_out := len(calls) - len(batch_ids):
            batch_ids += [batches.await_oldest(tx, self._backfill_id)] * left_out
        return batch_ids

    def _fitting(self, batch: OpenBatch, calls: Sequence[NewCall]) -> Sequence[NewCall]:
        """Return the first calls that fit into the batch. An empty batch takes one call of any size."""
        size = batch.bytes
        for count, call in enumerate(calls):
            size += call.encoded_bytes
            if batch.calls + count and (size > self._max_bytes or batch.calls + count >= self._max_calls):
                return calls[:count]
        return calls

    def _reserve_and_add(self, batch: OpenBatch, calls: Sequence[NewCall]) -> int:
        """Add the first calls that the budgets allow, and return their number."""
        tx, worst = self._tx, [call.worst for call in calls]
        grant = budgets.reserve(
            tx, self._pipeline, self._limits, worst, backfill_id=self._backfill_id, batch_id=batch.id
        )
        if grant.refusal:
            over_budget.pause(tx, self._pipeline, grant.refusal)
        if grant.count:
            requests.add(tx, self._pipeline.name, batch.id, calls[: grant.count])
        return grant.count
