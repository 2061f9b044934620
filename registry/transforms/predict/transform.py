"""The `Transform` of a pipeline that predicts each row with a trained model."""

import msgspec

from registry.db.database import Transaction
from registry.declarations.artifacts import VersionName
from registry.declarations.follow import Declaration
from registry.errors import Invalid, NotFound, Problem, RowmillError
from registry.learning.extra import require_ml
from registry.planning.scope import Scope
from registry.plans.recipes import PredictRecipe
from registry.settings.model import Settings
from registry.state.pipelines import Pipeline
from registry.transforms.explanations import Derivation, WrittenRow
from registry.transforms.per_row.calls import CallFormat
from registry.transforms.per_row.local import LocalTransform
from registry.transforms.per_row.requests import JsonRequests
from registry.transforms.previews import Note
from registry.transforms.transform import CompiledRecipe


class PredictTransform(LocalTransform):
    """The modules that read and call models are imported on use, so that other commands start quickly."""

    declared_as = "predict"
    recipe_type = PredictRecipe
    recipe: PredictRecipe

    @classmethod
    def compile(cls, scope: Scope, declaration: Declaration) -> CompiledRecipe:
        from registry.transforms.predict.compiler import compile_recipe

        return compile_recipe(scope, declaration)

    @classmethod
    def settings_problems(cls, settings: Settings, declaration: Declaration) -> list[Problem]:
        try:
            _require_libraries()
        except RowmillError as error:
            return [Problem(("transform", "type"), str(error))]
        return []

    def successor(self, tx: Transaction, declaration: Declaration) -> Declaration | None:
        from registry.learning import artifacts

        declared = declaration.transform.model or ""
        if VersionName.parse(declared).version:
            return None
        try:
            newest = artifacts.named(tx, declared, "model", approved=True).reference
        except NotFound as error:
            raise Invalid([Problem(("transform", "model"), str(error))]) from None
        if newest == self.recipe.model:
            return None
        return declaration.model_copy(update={"transform": declaration.transform.model_copy(update={"model": newest})})

    def request_builder(self, settings: Settings) -> JsonRequests:
        recipe = self.recipe
        outputs = [
            [output.column, prediction.label, prediction.is_confidence, prediction.probability_of]
            for output, prediction in zip(recipe.outputs, recipe.predictions, strict=True)
        ]
        return JsonRequests(recipe, msgspec.json.encode([recipe.digest, outputs]))

    def call_format(self, settings: Settings) -> CallFormat:
        from registry.transforms.predict.calls import PredictCalls

        _require_libraries()
        return PredictCalls(settings, self.plan, self.recipe, self.request_builder(settings))

    def preview_note(self) -> Note:
        message = f"Each row's inputs are passed to {self.recipe.model}. `rowmill try` shows its predictions."
        return Note("info", "The model was not run", message)

    def explain(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow | None
    ) -> Derivation:
        derivation = super().explain(tx, settings, pipeline, grain, row)
        derivation.asked = self.recipe.model
        return derivation


def _require_libraries() -> None:
    require_ml("type: predict", "numpy", "onnxruntime", "scipy")
