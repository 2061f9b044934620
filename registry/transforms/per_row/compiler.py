"""Compiling the inputs and outputs of a per-row transform."""

from collections.abc import Iterable

from registry.declarations.follow import Declaration
from registry.errors import suggest
from registry.languages import jsonata
from registry.planning.scope import Scope
from registry.plans.joins import KeyPart
from registry.plans.recipes import Input, Output, PerRowRecipe
from registry.transforms.per_row.outputs import compile_outputs
from registry.transforms.transform import CompiledRecipe


class RowCompiler:
    """Resolves a transform's inputs and outputs against the source. Problems are added to the scope."""

    def __init__(self, scope: Scope, declaration: Declaration) -> None:
        self._scope = scope
        self._declaration = declaration
        self._transform = declaration.transform
        # The columns that JSONata inputs are evaluated over.
        self.context: set[str] = set()

    def inputs(self, names: Iterable[str]) -> list[Input]:
        """Resolve each name as a declared input, or else as a placeholder that names a column."""
        return [input_ for name in names if (input_ := self._input(name))]

    def outputs(self, key: list[KeyPart]) -> list[Output]:
        return compile_outputs(self._scope, key, self._transform.outputs)

    def compiled(self, recipe: PerRowRecipe, key: list[KeyPart]) -> CompiledRecipe:
        catalog = self._scope.catalog
        outputs = [each for output in recipe.outputs for each in (output, *(output.fields or ()))]
        labels = {output.type: catalog.labels(output.type) for output in outputs if output.shape.labels}
        return CompiledRecipe(recipe, key, context=sorted(self.context), labels=labels)

    def _input(self, name: str) -> Input | None:
        scope, transform = self._scope, self._transform
        if declared := transform.inputs.get(name):
            with scope.checking("transform", "inputs", name):
                if declared.jsonata:
                    return self._jsonata(name, declared.jsonata)
                return Input(name, scope.read(declared.column or "").name)
            return None
        with scope.checking("transform", transform.template_field):
            if scope.find(name) is None:
                hint = suggest(name, [*transform.inputs, *scope.names])
                raise ValueError(f"{{{{{name}}}}} is neither an input nor a column of {scope.source.name}{hint}")
            return Input(name, scope.read(name).name)
        return None

    def _jsonata(self, name: str, text: str) -> Input:
        scope, mentioned = self._scope, jsonata.names_in(text)
        own = scope.source.attributes.keys()
        for lookup in sorted(filter(scope.has_lookup, mentioned)):
            for field in sorted(jsonata.fields_under(text, lookup)):
                if lookup in own:
                    raise ValueError(f"{lookup!r} is both a column and a lookup; give the lookup another name")
                scope.attribute(f"{lookup}.{field}")
        # JSONata sees a joined table as an object under its alias.
        enriched = {label for label in scope.names if label not in own and set(label.rsplit(".", 1)) <= mentioned}
        enriched = {label for label in enriched if scope.own_name(label) == label}
        named = (mentioned & own) | enriched
        # JSONata evaluates a mistyped name to nothing, so calls would be paid for with that input missing.
        if unknown_names := sorted(
            jsonata.row_names_in(text) - named - {label.rpartition(".")[0] for label in enriched}
        ):
            raise ValueError(scope.lacks(unknown_names[0]))
        scope.reads |= named
        self.context |= named | (own if jsonata.may_read_everything(text) else set())
        return Input(name, jsonata=text)
