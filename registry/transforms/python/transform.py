"""The `Transform` of a pipeline that calls a Python function for each row."""

from typing import Any

import msgspec
from msgspec import structs

from registry.declarations.follow import Declaration
from registry.errors import Problem, RowmillError
from registry.planning.keys import enrichment_key
from registry.planning.scope import Scope
from registry.plans.recipes import PythonRecipe
from registry.settings.model import Settings
from registry.transforms.per_row.calls import CallFormat
from registry.transforms.per_row.compiler import RowCompiler
from registry.transforms.per_row.local import LocalTransform
from registry.transforms.per_row.requests import JsonRequests
from registry.transforms.previews import Note
from registry.transforms.transform import CompiledRecipe


class PythonTransform(LocalTransform):
    """The modules that check and call functions are imported on use, so that other commands start quickly."""

    declared_as = "python"
    recipe_type = PythonRecipe
    recipe: PythonRecipe
    answered_by = "function"

    @classmethod
    def compile(cls, scope: Scope, declaration: Declaration) -> CompiledRecipe:
        transform, key = declaration.transform, enrichment_key(scope, declaration)
        compiler = RowCompiler(scope, declaration)
        inputs, outputs = compiler.inputs(list(transform.inputs)), compiler.outputs(key)
        return compiler.compiled(PythonRecipe(transform.function or "", transform.version, inputs, outputs), key)

    @classmethod
    def settings_problems(cls, settings: Settings, declaration: Declaration) -> list[Problem]:
        from registry.transforms.python import checking

        transform = declaration.transform
        try:
            if transform.function:
                checking.check(transform.function, settings.python_packages, transform.inputs or None)
        except RowmillError as error:
            return [Problem(("transform", "function"), str(error))]
        return []

    def settings_advice(self, settings: Settings) -> list[str]:
        from registry.transforms.python import checking

        function = self.recipe.function
        return [] if checking.is_installed(function) else [f"the package of {function} is not here; workers need it"]

    def request_builder(self, settings: Settings) -> JsonRequests:
        recipe = self.recipe
        # An edit of a description changes no result, and the result's hash covers the refinements.
        outputs = [structs.replace(output, description=None, jsonata=None) for output in recipe.outputs]
        identity = [recipe.function, recipe.version, _without_defaults(msgspec.to_builtins(outputs))]
        return JsonRequests(recipe, msgspec.json.encode(identity))

    def call_format(self, settings: Settings) -> CallFormat:
        from registry.transforms.python.calls import PythonCalls

        return PythonCalls(settings, self.plan, self.recipe, self.request_builder(settings))

    def preview_note(self) -> Note:
        message = f"Each row's inputs are passed to {self.recipe.function}. `rowmill try` shows its results."
        return Note("info", "The function was not called", message)


def _without_defaults(value: Any) -> Any:
    """Leave out the fields that are not set, so that a release which adds one changes no hash."""
    if isinstance(value, dict):
        return {name: _without_defaults(item) for name, item in value.items() if item is not None and item is not False}
    return [_without_defaults(item) for item in value] if isinstance(value, list) else value
