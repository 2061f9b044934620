"""Checking that a provider will accept a recipe's requests, before any of them is sent."""

from collections.abc import Sequence

from registry.db.columns import Shape
from registry.declarations.follow import Declaration
from registry.declarations.outputs import OutputDeclaration
from registry.errors import Problem
from registry.languages.json_schema.checking import checked
from registry.languages.placeholders import declared_cap
from registry.plans.recipes import Output
from registry.providers.dialects import dialect_of
from registry.providers.schemas import exceeded_limits
from registry.settings.model import Settings
from registry.transforms.chat.answers import answer_schema, packed_schema


def provider_problems(settings: Settings, declaration: Declaration, outputs: Sequence[Output]) -> list[Problem]:
    """Return what the declaration's providers would reject. A provider that the settings lack is left out."""
    transform = declaration.transform
    form = transform.request_form
    schema = packed_schema(outputs) if declaration.advanced.rows_per_call > 1 else answer_schema(outputs)
    cap = declared_cap(form)
    problems = []
    for label in filter(None, [transform.model, *transform.fallback]):
        name, _, model = label.partition("/")
        if (provider := settings.providers.get(name)) is None:
            continue
        dialect = dialect_of(provider)
        if not provider.json_mode and (limits := dialect.schema_limits(model)):
            advice = "ask for less, or use a provider that has json_mode = true"
            problems += [
                Problem(("transform", "outputs"), f"the schema for {label} has {excess}; {advice}")
                for excess in exceeded_limits(schema, limits)
            ]
        if cap and cap < (least := dialect.least_cap(model, form)):
            message = f"{label} needs a max_tokens of at least {least:,} to reason; raise it, or set reasoning: none"
            problems.append(Problem(("transform", "reasoning"), message))
    return problems


def sketch(declared: OutputDeclaration) -> Output:
    """Return an output as far as its declaration tells. The catalog can only add to its schema."""
    fields = [sketch(field) for field in declared.outputs] if declared.table else None
    return Output(
        declared.name,
        declared.type,
        Shape("text", array=fields is not None),
        values=list(dict.fromkeys(declared.values)) if declared.values else None,
        nullable=declared.nullable,
        schema=None if declared.json_schema is None else checked(declared.json_schema),
        fields=fields,
    )
