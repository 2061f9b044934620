"""Compiling a declaration's `distill`, and refusing what cannot be distilled."""

from registry.declarations.transforms import NO_ENCODER, TransformDeclaration
from registry.errors import Problem, RowmillError
from registry.learning import encoder_files
from registry.learning.distillation.shapes import DEFAULT_ENCODER
from registry.learning.extra import require_distillation_libraries
from registry.planning.scope import Scope
from registry.plans.distill import Distill
from registry.plans.encoders import PinnedEncoder
from registry.plans.recipes import ChatRecipe, Output
from registry.transforms.distillation.labels import values_of

_AT = ("transform", "distill")


def compile_distill(scope: Scope, transform: TransformDeclaration, recipe: ChatRecipe) -> Distill | None:
    """Problems are added to the scope."""
    if (declared := transform.distill) is None:
        return None
    problems = [
        Problem(_AT, f"the output {output.column!r} {fault}") for output in recipe.outputs if (fault := _fault(output))
    ]
    problems += [
        Problem(_AT, f"the input {name!r} is a file, and a student reads only text") for name in recipe.attachments
    ]
    if not recipe.placeholders:
        problems.append(Problem(_AT, "the prompt has no placeholder, so a student has nothing to read"))
    scope.problems += problems
    name = None if declared.encoder == NO_ENCODER else (declared.encoder or DEFAULT_ENCODER).removeprefix("local/")
    if scope.pinned and scope.pinned.distill:
        # A process that follows a migration needs neither the extra nor the hub.
        return scope.pinned.distill
    try:
        require_distillation_libraries()
    except RowmillError as error:
        scope.problems.append(Problem(_AT, str(error)))
        return None
    return Distill(declared.tolerance, name, _pinned(scope, name) if name and not problems else None)


def _fault(output: Output) -> str | None:
    if output.shape.array:
        return "is a list, and a student chooses one value; make each of its values a boolean output"
    if output.jsonata:
        return "is refined by JSONata, so the model's answers are no closed set"
    if not values_of(output):
        what = "is free text" if output.shape.kind == "text" else "can have any value"
        return f"{what}; a student needs `values`, an enum or a boolean"
    return None


def _pinned(scope: Scope, name: str) -> PinnedEncoder | None:
    """A hub's model keeps its version for as long as its name stays. A folder is read again at each edit."""
    earlier = scope.earlier and scope.earlier.distill
    if earlier and earlier.encoder_name == name and earlier.encoder and not earlier.encoder.is_folder:
        return earlier.encoder
    scope.catalog.tx.allow_pauses()
    try:
        return encoder_files.pin(name)
    except RowmillError as error:
        scope.problems.append(Problem((*_AT, "encoder"), f"{error}; `encoder: {NO_ENCODER}` needs no model"))
        return None
