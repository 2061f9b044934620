"""Compiling one output of a per-row transform against the column that stores it."""

from msgspec import structs

from registry.declarations import transforms
from registry.planning import targets
from registry.planning.scope import Scope
from registry.plans.plan import KeyPart
from registry.plans.recipes import Output
from registry.transforms.per_row.values import BadValue, converter


def compile_output(scope: Scope, key: list[KeyPart], declared: transforms.OutputDeclaration) -> Output:
    """Raises ValueError if the declared output does not fit its column."""
    tables, type_ = scope.tables, targets.output_type(scope, key, declared)
    if type_.sql in ("text", "text[]") and scope.catalog.type_named(declared.type) is None:
        # The declared enum has been renamed or dropped. The model is still asked for its labels.
        labels = scope.earlier.recipe.labels_of(declared.column) if scope.earlier else None
        type_ = structs.replace(type_, shape=structs.replace(type_.shape, labels=labels))
    existing = tables.target.attributes.get(declared.column) if tables.target else None
    if existing and existing.not_null and declared.nullable:
        raise ValueError(f"is nullable, but the column {declared.column!r} is NOT NULL")

    values: list[object] | None = None
    if declared.values and type_.shape.labels:
        raise ValueError(f"needs no values: the type {type_.sql} has its own")
    if declared.values:
        if type_.shape.kind not in ("text", "integer", "number", "boolean"):
            raise ValueError(f"values cannot refine a column of type {type_.sql}")
        convert = converter(type_.shape, type_.sql)
        try:
            values = list(dict.fromkeys(convert(value) for value in declared.values))
        except BadValue as error:
            raise ValueError(f"one of its values {error}") from None
        values = [float(str(value)) for value in values] if type_.shape.kind == "number" else values

    description = declared.description or (existing.comment if existing else None)
    return Output(declared.column, type_.sql, type_.shape, description, values, declared.jsonata, declared.nullable)
