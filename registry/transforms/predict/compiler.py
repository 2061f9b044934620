"""Compiling a predict transform: choosing the model's version, and fitting its features and labels to the columns."""

from registry.declarations.artifacts import VersionName
from registry.declarations.follow import Declaration
from registry.declarations.outputs import OutputDeclaration
from registry.errors import Invalid, NotFound, Problem, suggest
from registry.learning import artifacts, specs
from registry.learning.artifacts import Artifact
from registry.learning.records import ModelRecord
from registry.planning.keys import enrichment_key
from registry.planning.scope import Scope
from registry.plans.joins import KeyPart
from registry.plans.recipes import Input, Output, Prediction, PredictRecipe
from registry.transforms.per_row.compiler import RowCompiler
from registry.transforms.per_row.fields import output_converter
from registry.transforms.per_row.outputs import compile_outputs
from registry.transforms.per_row.values import BadValue
from registry.transforms.transform import CompiledRecipe

_FLOAT = "double precision"


def compile_recipe(scope: Scope, declaration: Declaration) -> CompiledRecipe:
    key, model = enrichment_key(scope, declaration), _chosen_version(scope, declaration.transform.model)
    record, compiler = model.record_as(ModelRecord), RowCompiler(scope, declaration)
    inputs = _inputs(scope, compiler, declaration, model.reference, record)
    outputs, predictions = _outputs(scope, key, declaration.transform.outputs, model.reference, record)
    texts = [name for name, kind in record.inputs.items() if kind in ("category", "text")]
    return compiler.compiled(PredictRecipe(model.reference, model.digest, inputs, texts, outputs, predictions), key)


def _chosen_version(scope: Scope, declared: str | None) -> Artifact:
    """A deployed generation keeps its version. Only a new generation takes the newest approved one. Raises Invalid."""
    if declared is None:
        raise Invalid(scope.problems)
    served = scope.pinned.recipe.served_model if scope.pinned else None
    reference = served if served and VersionName.parse(served).name == declared else declared
    try:
        return artifacts.named(scope.catalog.tx, reference, "model", approved=True)
    except NotFound as error:
        raise Invalid([*scope.problems, Problem(("transform", "model"), str(error))]) from None


def _inputs(
    scope: Scope, compiler: RowCompiler, declaration: Declaration, model: str, record: ModelRecord
) -> list[Input]:
    """Bind each feature to the declared input of its name, or else to the column of its name."""
    declared, bound = declaration.transform.inputs, []
    for name in declared.keys() - record.inputs.keys():
        # A newer version may have dropped a feature, which must not stop a pipeline that follows it.
        if scope.pinned is None:
            fault = f"{model} has no such feature{suggest(name, record.inputs) or '; it reads ' + _listed(record)}"
            scope.problems.append(Problem(("transform", "inputs", name), fault))
    for name in record.inputs:
        with scope.checking("transform", "inputs"):
            if name not in declared and scope.find(name) is None:
                raise ValueError(
                    f"{model} reads {name!r}, which is no column of {scope.source.name};"
                    f" say where it comes from, as in inputs: {{{name}: {{column: …}}}}"
                )
            bound.append(name)
    return compiler.inputs(bound)


def _listed(record: ModelRecord) -> str:
    return f"{', '.join(record.inputs):.300}"


def _outputs(
    scope: Scope, key: list[KeyPart], declared: list[OutputDeclaration], model: str, record: ModelRecord
) -> tuple[list[Output], list[Prediction]]:
    predictions: list[Prediction] = []
    labels: list[specs.Output] = []
    typed: list[OutputDeclaration] = []
    for position, output in enumerate(declared):
        with scope.checking("transform", "outputs", position):
            label = _label_of(output, model, record.outputs)
            if (prediction := _prediction(output, model, label)) in predictions:
                other = typed[predictions.index(prediction)].column
                raise ValueError(f"would hold the same as {other}; give it a label, confidence: true or probability_of")
            default = label.type if _is_class(prediction, label) else _FLOAT
            typed.append(output if "type" in output.given else output.model_copy(update={"type": default}))
            predictions.append(prediction)
            labels.append(label)
    if len(typed) < len(declared) or len(outputs := compile_outputs(scope, key, typed)) < len(declared):
        raise Invalid(scope.problems)
    for position, compiled in enumerate(outputs):
        with scope.checking("transform", "outputs", position):
            _require_fit(compiled, predictions[position], labels[position])
    return outputs, predictions


def _label_of(output: OutputDeclaration, model: str, labels: list[specs.Output]) -> specs.Output:
    by_name = {label.label: label for label in labels}
    if output.label is None and len(labels) == 1:
        return labels[0]
    if (name := output.label or output.column) not in by_name:
        raise ValueError(f"{model} predicts {', '.join(by_name)}; name one of these in label")
    return by_name[name]


def _prediction(output: OutputDeclaration, model: str, label: specs.Output) -> Prediction:
    wanted = output.probability_of
    if (output.confidence or wanted is not None) and not label.has_probabilities:
        raise ValueError(f"{model} gives no probabilities for {label.label}")
    if wanted is not None and wanted not in label.classes:
        hint = suggest(wanted, label.classes) or f"; its classes are {', '.join(label.classes):.300}"
        raise ValueError(f"{label.label} has no class {wanted!r} in {model}{hint}")
    return Prediction(label.label, output.confidence, wanted)


def _is_class(prediction: Prediction, label: specs.Output) -> bool:
    return label.task == "classification" and not prediction.is_probability


def _require_fit(output: Output, prediction: Prediction, label: specs.Output) -> None:
    """Raise ValueError if the column could not hold what the model gives."""
    shape, convert = output.shape, output_converter(output)
    if not _is_class(prediction, label):
        if shape.array or shape.kind not in (("number",) if prediction.is_probability else ("number", "integer")):
            raise ValueError(f"the column is {output.type}, and the model gives numbers; make it {_FLOAT}")
        return
    for name in label.classes:
        try:
            convert(name)
        except BadValue as error:
            raise ValueError(f"the column is {output.type}, so the class {name!r} {error}") from None
