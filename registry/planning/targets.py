"""The target's columns: what each output may hold, and the DDL that the target still lacks."""

from registry.declarations import transforms
from registry.errors import Problem
from registry.planning.catalog import Catalog
from registry.planning.plan import SYSTEM_COLUMNS, KeyPart, Output
from registry.planning.tables import Tables
from registry.prompts.values import BadValue, converter
from registry.sql import listed, quoted


def plan_output(catalog: Catalog, tables: Tables, key: list[KeyPart], declared: transforms.Output) -> Output:
    """Raises ValueError."""
    existing = tables.target.attributes.get(declared.column) if tables.target else None
    type_ = catalog.type_of(existing) if existing else catalog.type_named(declared.type)
    if type_ is None:
        raise ValueError(f"{declared.type!r} is not a PostgreSQL type; try text, integer, numeric, boolean or date")
    if declared.column in (part.target for part in key):
        raise ValueError(f"{declared.column!r} is part of the target's key")
    if existing and existing.generated:
        raise ValueError(f"{declared.column!r} is a generated column")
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


def target_problems(catalog: Catalog, tables: Tables, written: set[str]) -> list[Problem]:
    """What in an existing target would refuse every row."""
    problems = []
    for name, attribute in (tables.target.attributes if tables.target else {}).items():
        if name in SYSTEM_COLUMNS and catalog.type_of(attribute).sql != SYSTEM_COLUMNS[name]:
            problems.append(Problem(("target",), f"its system column {name} should be {SYSTEM_COLUMNS[name]}"))
        elif attribute.not_null and not attribute.has_default and name not in written | SYSTEM_COLUMNS.keys():
            problems.append(Problem(("target",), f"its column {name!r} is NOT NULL, and no output writes it"))
    return problems


def overruled_types(catalog: Catalog, tables: Tables, outputs: list[transforms.Output]) -> list[str]:
    """An existing column owns its type, so an edit of `type` alone would pass unnoticed."""
    notes = []
    for output in outputs:
        existing = tables.target.attributes.get(output.column) if tables.target else None
        if existing and "type" in output.model_fields_set:
            held, declared = catalog.type_of(existing), catalog.type_named(output.type)
            if declared is None or declared.base != held.base:
                notes.append(f"{output.column} stays {held.sql}: type: {output.type} applies only to a new column")
    return notes


def missing_columns(tables: Tables, outputs: list[Output]) -> dict[str, str]:
    wanted = {output.column: output.type for output in outputs} | SYSTEM_COLUMNS
    present = tables.target.attributes if tables.target else {}
    return {name: type_ for name, type_ in wanted.items() if name not in present}


def target_ddl(tables: Tables, key: list[KeyPart], missing: dict[str, str]) -> str | None:
    name = tables.target_name.sql
    columns = [f"{quoted(column)} {type_}" for column, type_ in missing.items()]
    if tables.target:
        return f"ALTER TABLE {name} {listed(f'ADD COLUMN {column}' for column in columns)}" if columns else None
    key_columns = [
        f"{quoted(part.target)} {part.type}" + (f" COLLATE {part.collations['target']}" if part.collations else "")
        for part in key
    ]
    # No foreign key: it would make the application's deletes and truncates depend on the target.
    return (
        f"CREATE TABLE {name} ({listed(key_columns + columns)}, PRIMARY KEY ({listed(quoted(p.target) for p in key)}))"
    )
