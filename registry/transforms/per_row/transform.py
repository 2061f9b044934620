"""The base of the transforms that workers compute row by row, in `workers/calls`."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from registry.db.database import Transaction
from registry.plans import grains
from registry.settings.model import Settings
from registry.settings.providers import Provider
from registry.state.pipelines import Pipeline
from registry.transforms.explanations import AnsweredBy, Derivation, WrittenRow
from registry.transforms.per_row import explanation, verify
from registry.transforms.per_row.calls import CallFormat
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.settlement import Settler
from registry.transforms.per_row.stores import AnswerStore
from registry.transforms.per_row.triage import Triage
from registry.transforms.transform import Transform
from registry.transforms.verification import DifferenceKind


class PerRowTransform(Transform):
    """Supplies the executor's parts. The defaults suit a transform that writes one target row for each grain."""

    answered_by: ClassVar[AnsweredBy] = "model"

    @abstractmethod
    def request_builder(self, settings: Settings) -> RequestBuilder:
        """Return the builder of rows' requests, which is all that a dry run needs."""

    @abstractmethod
    def call_format(self, settings: Settings) -> CallFormat:
        """Return how calls are made and read. Raises RowmillError if these settings cannot run the plan."""

    def triage(
        self, settings: Settings, pipeline: Pipeline, requests: RequestBuilder, *, has_target: bool = True
    ) -> Triage:
        return Triage(settings, pipeline, requests, has_target=has_target)

    def answer_store(self, pipeline: Pipeline, format_: CallFormat, *, is_trial: bool) -> AnswerStore | None:
        """Return where answers are looked up, or None if every row is computed anew."""
        recipe = self.plan.per_row
        # Local code can change under the same hash, and a trial must show what it gives now.
        return AnswerStore(pipeline, format_) if recipe.stores_answers and not (is_trial and recipe.is_local) else None

    def settler(self, pipeline: Pipeline) -> Settler:
        return Settler(pipeline)

    def explain(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow | None
    ) -> Derivation:
        recipe, requests = self.plan.per_row, self.request_builder(settings)
        derivation, asked_requests = Derivation(self.answered_by, asked=recipe.qualified_model), requests
        if fallback := row and row.system.get("_answered_by"):
            derivation.answered_by, derivation.asked = "fallback", fallback
            if fallback in self.plan.fallbacks:
                plan = self.plan.with_fallback(self.plan.fallbacks.index(fallback) + 1)
                asked_requests = type(self)(plan).request_builder(settings)
        explanation.explain(
            tx, settings, pipeline, grain, row, derivation, requests=asked_requests, result_hash=requests.result_hash
        )
        return derivation

    @staticmethod
    def _unset_variables(providers: Iterable[Provider]) -> list[str]:
        variables = dict.fromkeys(variable for provider in providers for variable in provider.variables)
        return [f"{name} is not set here; workers need it" for name in variables if not os.environ.get(name)]

    def differences(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline
    ) -> Iterator[tuple[DifferenceKind, Any]]:
        for kind, grain in verify.differing_grains(tx, settings, pipeline):
            yield kind, grains.key_of(self.plan, grain)

    def outdated(self, tx: Transaction, settings: Settings, pipeline: Pipeline, keys: Sequence[str]) -> set[str]:
        return set(verify.with_other_inputs(tx, settings, pipeline, keys))
