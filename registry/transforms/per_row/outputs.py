"""Compiling the outputs of a per-row transform against the columns that store them."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from registry.db.catalog import Catalog, CatalogType
from registry.db.columns import Shape
from registry.declarations.outputs import OutputDeclaration
from registry.errors import Location, suggest
from registry.languages.json_schema.checking import MAX_DEPTH, checked
from registry.languages.json_schema.strict import allows_null
from registry.planning import child_tables, targets
from registry.planning.scope import Scope
from registry.plans.joins import KeyPart
from registry.plans.recipes import Output
from registry.transforms.per_row.values import BadValue, converter

_OUTPUTS = ("transform", "outputs")


def compile_outputs(
    scope: Scope, key: list[KeyPart], declared: Sequence[OutputDeclaration], at: Location = _OUTPUTS
) -> list[Output]:
    """Compile the outputs that fit their columns. The problems of the others are added to the scope."""
    outputs = []
    for position, output in enumerate(declared):
        with scope.checking(*at, position):
            is_list = output.table is not None
            outputs.append(_list(scope, key, output, (*at, position)) if is_list else _column(scope, key, output))
    return outputs


def _list(scope: Scope, key: list[KeyPart], declared: OutputDeclaration, at: Location) -> Output:
    """The target holds the list as JSON, and its child table is a copy of that."""
    type_ = targets.output_type(scope, key, declared)
    if type_.plain != "jsonb":
        raise ValueError(f"the target's column {declared.name!r} holds this list, so it should be jsonb")
    child_scope, child_key = child_tables.resolve(scope, key, declared)
    fields = compile_outputs(child_scope, child_key, declared.outputs, (*at, "outputs"))
    scope.problems += child_scope.problems
    return Output(
        declared.name,
        type_.sql,
        Shape("json", array=True),
        declared.description,
        min_items=declared.min_items,
        max_items=declared.max_items,
        fields=fields,
    )


def _column(scope: Scope, key: list[KeyPart], declared: OutputDeclaration) -> Output:
    """Raises ValueError if the declared output does not fit its column."""
    tables, type_ = scope.tables, targets.output_type(scope, key, declared)
    if type_.sql in ("text", "text[]") and scope.catalog.type_named(declared.type) is None:
        # The declared enum has been renamed or dropped. The model is still asked for its labels.
        labels = scope.earlier.recipe.labels_of(declared.column) if scope.earlier else None
        type_ = structs.replace(type_, shape=structs.replace(type_.shape, labels=labels))
    _check_limits(declared, type_)
    schema = None if declared.json_schema is None else checked(declared.json_schema)
    nullable = declared.nullable or (schema is not None and not type_.shape.array and allows_null(schema))
    existing = tables.target.attributes.get(declared.column) if tables.target else None
    if existing and existing.not_null and nullable:
        raise ValueError(f"is nullable, but the column {declared.column!r} is NOT NULL")

    is_record = not declared.jsonata and not _was_deployed_as_text(scope, declared.column, type_)
    fields = _attributes(scope.catalog, type_, nullable=nullable) if is_record else None
    if fields and declared.values:
        raise ValueError(f"values cannot refine a column of type {type_.sql}")
    return Output(
        declared.column,
        type_.sql,
        type_.shape,
        _description(declared, existing.comment if existing else None),
        _values(declared, type_),
        declared.jsonata,
        nullable,
        minimum=declared.min,
        maximum=declared.max,
        min_items=declared.min_items,
        max_items=declared.max_items,
        schema=schema,
        fields=fields,
    )


def _check_limits(declared: OutputDeclaration, type_: CatalogType) -> None:
    shape, given = type_.shape, declared.given
    if "schema" in given and shape.kind != "json":
        raise ValueError(f"schema needs a column of type jsonb, and this one is {type_.sql}")
    if given & {"min_items", "max_items"} and not shape.array:
        raise ValueError(f"min_items and max_items limit an array, and this column is {type_.sql}")
    if given & {"min", "max"} and shape.kind not in ("integer", "number"):
        hint = "; min_items and max_items limit the length of an array" if shape.array else ""
        raise ValueError(f"min and max limit a number, and this column is {type_.sql}{hint}")
    for name, bound in ("min", declared.min), ("max", declared.max):
        try:
            if bound is not None:
                converter(shape, type_.sql)(bound)
        except BadValue as error:
            raise ValueError(f"its {name} {error}") from None


def _values(declared: OutputDeclaration, type_: CatalogType) -> list[Any] | None:
    if not declared.values:
        return None
    if labels := type_.shape.labels:
        if not isinstance(declared.values, dict):
            raise ValueError(f"needs no values: the type {type_.sql} has its own")
        if unknown := [name for name in declared.values if name not in labels]:
            raise ValueError(f"{unknown[0]!r} is not a value of the type {type_.sql}{suggest(unknown[0], labels)}")
        return None
    if type_.shape.kind not in ("text", "integer", "number", "boolean"):
        raise ValueError(f"values cannot refine a column of type {type_.sql}")
    convert = converter(type_.shape, type_.sql)
    try:
        values = list(dict.fromkeys(convert(value) for value in declared.values))
    except BadValue as error:
        raise ValueError(f"one of its values {error}") from None
    return [float(str(value)) for value in values] if type_.shape.kind == "number" else values


def _description(declared: OutputDeclaration, comment: str | None) -> str | None:
    """JSON Schema has no place for the description of one value, so each gets a line of the output's."""
    by_value = declared.values if isinstance(declared.values, dict) else {}
    lines = [declared.description or comment, *(f"{value}: {text}" for value, text in by_value.items() if text)]
    return "\n".join(filter(None, lines)) or None


def _was_deployed_as_text(scope: Scope, column: str, type_: CatalogType) -> bool:
    """Whether the running plan asks for a composite value as text. It goes on doing so until its declaration is edited.

    Its answers are stored under that request, and an upgrade must not make them stale.
    """
    if not (type_.relation_id and scope.pinned):
        return False
    return any(output.column == column and output.fields is None for output in scope.pinned.per_row.outputs)


def _attributes(catalog: Catalog, type_: CatalogType, *, nullable: bool, depth: int = 0) -> list[Output] | None:
    """Return the attributes of a composite type, or None for any other type."""
    if not type_.relation_id:
        return None
    depth += 2 if type_.shape.array else 1
    if depth > MAX_DEPTH:
        raise ValueError(f"its type is nested too deeply: an output may have {MAX_DEPTH} levels of objects and lists")
    fields = []
    for attribute in catalog.attributes(type_.relation_id):
        own = catalog.type_of(attribute)
        inner = _attributes(catalog, own, nullable=nullable, depth=depth)
        fields.append(Output(attribute.name, own.sql, own.shape, attribute.comment, nullable=nullable, fields=inner))
    return fields
