"""Compiling a declaration's transform into an `EmbeddingRecipe`, and checking an existing target against it."""

from registry.db.columns import Shape
from registry.errors import Problem, RowmillError
from registry.languages.placeholders import placeholders
from registry.learning import encoder_files
from registry.planning import targets
from registry.planning.scope import Scope
from registry.plans.embeddings import LOCAL_PROVIDER, EmbeddingModel, Split
from registry.plans.encoders import PinnedEncoder
from registry.plans.joins import KeyPart
from registry.plans.plan import Plan
from registry.plans.recipes import EmbeddingRecipe, Output
from registry.transforms.per_row.compiler import RowCompiler

# What each of the target's columns beside the key may be, by the names of the catalog.
_COLUMN_TYPES = {
    "position": ("integer",),
    "passage": ("text",),
    "embedding": ("vector", "real[]"),
    "_passage_hash": ("uuid",),
}


class EmbeddingCompiler(RowCompiler):
    def compile(self, key: list[KeyPart]) -> EmbeddingRecipe:
        transform = self._transform
        if taken := [part.source for part in key if part.target in _COLUMN_TYPES]:
            fault = f"its key column is named {taken[0]!r}, as a column of the target is; follow a view that renames it"
            self._scope.problems.append(Problem(("source",), fault))
        model = self._model()
        outputs = [Output("position", "integer", Shape("integer")), Output("passage", "text", Shape("text"))]
        inputs = self.inputs(placeholders(transform.text))
        return EmbeddingRecipe(model, transform.text or "", self._split(model), transform.index, inputs, outputs)

    def _model(self) -> EmbeddingModel:
        provider, _, name = (self._transform.model or "").partition("/")
        dimensions = self._transform.dimensions
        if provider != LOCAL_PROVIDER:
            return EmbeddingModel(provider, name, dimensions)
        try:
            encoder = self._pinned(name)
        except RowmillError as error:
            self._scope.problems.append(Problem(("transform", "model"), str(error)))
            return EmbeddingModel(provider, name, None)
        if dimensions not in (None, encoder.dimensions):
            fault = f"{name} gives vectors of {encoder.dimensions:,} dimensions, and a local model cannot shorten them"
            self._scope.problems.append(Problem(("transform", "dimensions"), fault))
        return EmbeddingModel(provider, name, None, encoder)

    def _pinned(self, name: str) -> PinnedEncoder:
        """A hub's model keeps its version for as long as its name stays. A folder is read again at each edit."""
        earlier = self._scope.pinned or self._scope.earlier
        if earlier and isinstance(earlier.recipe, EmbeddingRecipe):
            model = earlier.recipe.embedder
            if model.name == name and model.encoder and (self._scope.pinned or not model.encoder.is_folder):
                return model.encoder
        self._scope.catalog.tx.allow_pauses()
        return encoder_files.pin(name)

    def _split(self, model: EmbeddingModel) -> Split | None:
        declared = self._transform.split
        if declared is None:
            return None
        if declared.max_characters:
            return Split("characters", declared.max_characters, declared.overlap)
        assert declared.max_tokens
        if model.encoder and declared.max_tokens > (most := model.encoder.max_tokens):
            return Split("tokens", most, declared.overlap * most // declared.max_tokens)
        return Split("tokens", declared.max_tokens, declared.overlap)


def target_problems(scope: Scope, plan: Plan) -> list[Problem]:
    target = scope.tables.target
    if target is None:
        return []
    problems = targets.column_problems(scope, plan, exempt=_COLUMN_TYPES)
    if not target.facts.owned:
        fault = f"Rowmill adds its index and its columns for vectors; GRANT {target.facts.owner} TO this role"
        problems.append(Problem(("target",), fault))
    for name, allowed in _COLUMN_TYPES.items():
        if attribute := target.attributes.get(name):
            type_ = scope.catalog.type_of(attribute)
            if type_.sql not in allowed and type_.base not in allowed:
                fault = f"its column {name!r} is {type_.sql}, and should be {' or '.join(allowed)}"
                problems.append(Problem(("target",), fault))
    if (vectors := target.attributes.get("embedding")) and vectors.not_null:
        fault = "its column 'embedding' must allow NULL, which a new passage has during a change of model"
        problems.append(Problem(("target",), fault))
    return problems
