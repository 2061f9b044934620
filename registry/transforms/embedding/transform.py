"""The `Transform` of a pipeline that keeps embeddings. Workers compute its rows, in `workers.calls`."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem, RowmillError
from registry.planning.keys import enrichment_key
from registry.planning.scope import Scope
from registry.planning.tables import Tables
from registry.plans import grains
from registry.plans.embeddings import LOCAL_PROVIDER
from registry.plans.plan import Plan
from registry.plans.recipes import EmbeddingRecipe
from registry.providers.embeddings import embedding_api
from registry.settings.model import Settings
from registry.spend.prices import pricing_for
from registry.state.pipelines import Pipeline
from registry.transforms.embedding import columns, compiler, explanation, layout, preview, upkeep, verify
from registry.transforms.embedding.calls import LocalCalls, ProviderCalls
from registry.transforms.embedding.estimator import EmbeddingEstimator
from registry.transforms.embedding.requests import PassageRequests
from registry.transforms.embedding.settlement import PassageSettler
from registry.transforms.embedding.store import VectorStore
from registry.transforms.embedding.triage import PassageTriage
from registry.transforms.estimates.estimator import Estimator
from registry.transforms.explanations import Derivation, WrittenRow
from registry.transforms.per_row.calls import CallFormat
from registry.transforms.per_row.estimator import LocalEstimator
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.transform import PerRowTransform
from registry.transforms.previews import TransformPreview
from registry.transforms.transform import CompiledRecipe, NextUpkeep
from registry.transforms.verification import DifferenceKind


class EmbeddingTransform(PerRowTransform):
    declared_as = "embedding"
    recipe_type = EmbeddingRecipe
    recipe: EmbeddingRecipe

    @classmethod
    def compile(cls, scope: Scope, declaration: Declaration) -> CompiledRecipe:
        key = enrichment_key(scope, declaration, own_key=["position"])
        own = compiler.EmbeddingCompiler(scope, declaration)
        return own.compiled(own.compile(key), key)

    @classmethod
    def settings_problems(cls, settings: Settings, declaration: Declaration) -> list[Problem]:
        name, _, model = (declaration.transform.model or LOCAL_PROVIDER).partition("/")
        try:
            if name != LOCAL_PROVIDER:
                embedding_api(name, settings.provider(name), model, None)
        except RowmillError as error:
            return [Problem(("transform", "model"), str(error))]
        return []

    def require_price(self, settings: Settings) -> None:
        try:
            if not self.recipe.is_local:
                pricing_for(settings, self.plan)
        except RowmillError as error:
            raise Invalid([Problem(("budget",), str(error))]) from None

    def settings_advice(self, settings: Settings) -> list[str]:
        return [] if self.recipe.is_local else self._unset_variables([settings.provider(self.recipe.provider)])

    # The target

    def target_problems(self, scope: Scope) -> list[Problem]:
        return compiler.target_problems(scope, self.plan)

    def target_ddl(self, tables: Tables, missing: dict[str, str]) -> list[str]:
        """The column `embedding` is left to `arrange_target`, since its type depends on what can be installed."""
        statements = super().target_ddl(tables, {name: missing[name] for name in missing if name != layout.SERVING})
        if tables.target is None:
            # A row may fill a whole page before PostgreSQL tries to compress it.
            statements.append(f"ALTER TABLE {self.plan.target} SET (toast_tuple_target = 8160)")
        if "_passage_hash" in missing:
            statements.append(f"CREATE INDEX ON {self.plan.target} (_passage_hash)")
        return statements

    def arrange_target(self, tx: Transaction, settings: Settings, pipeline: Pipeline) -> list[str]:
        earlier = pipeline.plan if pipeline.plan and pipeline.plan.target == self.plan.target else None
        model = earlier.recipe.embedder if earlier and isinstance(earlier.recipe, EmbeddingRecipe) else None
        before = layout.read(tx, self.plan.target, model)
        columns.arrange(tx, settings, pipeline.name, self.plan, model)
        return columns.notes(tx, self.plan, before)

    def keep_up(self, db: Database, pipeline: Pipeline, must_stop: Callable[[], bool]) -> NextUpkeep:
        return upkeep.keep_up(db, pipeline, must_stop)

    # Previewing, estimating, verifying and explaining

    def preview(self, tx: Transaction, settings: Settings) -> TransformPreview:
        return preview.preview(tx, self.plan, self.request_builder(settings))

    def estimator(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, has_target: bool) -> Estimator:
        requests = self.request_builder(settings)
        triage = self.triage(settings, pipeline, requests, has_target=has_target)
        if self.recipe.is_local:
            return LocalEstimator(tx, settings, pipeline, triage)
        return EmbeddingEstimator(tx, settings, pipeline, requests, triage)

    def differences(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline
    ) -> Iterator[tuple[DifferenceKind, Any]]:
        triage = self.triage(settings, pipeline, self.request_builder(settings))
        for kind, grain in verify.differing_grains(tx, pipeline, triage):
            yield kind, grains.key_of(self.plan, grain)

    def written_row(self, tx: Transaction, pipeline: Pipeline, grain: str) -> WrittenRow | None:
        return explanation.written_row(tx, pipeline, grain)

    def explain(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow | None
    ) -> Derivation:
        derivation = super().explain(tx, settings, pipeline, grain, row)
        explanation.amend(tx, self.plan, self.request_builder(settings), row, derivation)
        return derivation

    # Computing

    def request_builder(self, settings: Settings) -> PassageRequests:
        model = self.recipe.embedder
        if model.encoder:
            return PassageRequests(self.recipe, None, tokens_a_minute=None)
        provider = settings.provider(model.provider)
        api = embedding_api(model.provider, provider, model.name, model.dimensions)
        limit = min(filter(None, (provider.tpm, self.plan.limits.rate_tpm)), default=None)
        return PassageRequests(self.recipe, api, tokens_a_minute=limit)

    def call_format(self, settings: Settings) -> CallFormat:
        requests = self.request_builder(settings)
        if encoder := self.recipe.embedder.encoder:
            return LocalCalls(self.plan, requests, encoder)
        return ProviderCalls(settings, self.plan, requests)

    def triage(
        self, settings: Settings, pipeline: Pipeline, requests: RequestBuilder, *, has_target: bool = True
    ) -> PassageTriage:
        return PassageTriage(settings, pipeline, requests, has_target=has_target)

    def answer_store(self, pipeline: Pipeline, format_: CallFormat, *, is_trial: bool) -> VectorStore:
        return VectorStore(pipeline, format_)

    def settler(self, pipeline: Pipeline) -> PassageSettler:
        return PassageSettler(pipeline)

    def makes_rows_stale(self, earlier: Plan, *, is_edit: bool) -> bool:
        if isinstance(earlier.recipe, EmbeddingRecipe):
            return structs.replace(earlier.recipe, is_indexed=self.recipe.is_indexed) != self.recipe
        return super().makes_rows_stale(earlier, is_edit=is_edit)
