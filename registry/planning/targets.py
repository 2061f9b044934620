"""The target's columns: what each output may hold, and the DDL that the target still lacks."""

from msgspec import structs

from registry.db.catalog import Catalog, CatalogType
from registry.db.statements import comma_separated, quoted
from registry.db.widening import holds
from registry.declarations import transforms
from registry.errors import Problem
from registry.planning.scope import Scope
from registry.planning.tables import Tables, unique_keys
from registry.plans.plan import SYSTEM_COLUMNS, ChatRecipe, KeyPart, Output, Plan, Recipe, Rollup, key_index
from registry.transforms.chat.values import BadValue, converter

TEXT_TYPES = ("text", "varchar", "bpchar")
# The primary key of a rollup whose keys can be NULL. Logical replication and downstream pipelines both need one.
SURROGATE = "_id"
_INTEGERS = ("int2", "int4", "int8")


def output_type(scope: Scope, key: list[KeyPart], declared: transforms.Output) -> CatalogType:
    """The type that an output's values are held to. An existing column owns its type. Raises ValueError."""
    require_writable(scope, key, declared.column)
    held, wanted = existing_type(scope, declared.column), scope.catalog.type_named(declared.type)
    if held:
        return _type_stored_in(scope, declared.column, held, wanted) or held
    if wanted is None:
        raise ValueError(f"{declared.type!r} is not a PostgreSQL type; try text, integer, numeric, boolean or date")
    return wanted


def require_writable(scope: Scope, key: list[KeyPart], column: str) -> None:
    """Raises ValueError."""
    existing = scope.tables.target.attributes.get(column) if scope.tables.target else None
    if column in (part.target for part in key):
        raise ValueError(f"{column!r} is part of the target's key")
    if existing and existing.generated:
        raise ValueError(f"{column!r} is a generated column")


def _type_stored_in(scope: Scope, column: str, held: CatalogType, declared: CatalogType | None) -> CatalogType | None:
    """The application's type, if the column was made to hold that type's values without depending on it."""
    earlier = scope.earlier.own_types.get(column) if scope.earlier else None
    if earlier is None:
        candidates = [declared] if scope.tables.retyping.is_created else []
    elif earlier == held.sql and not _earlier_labels(scope, column) and scope.earlier and scope.earlier.calls_a_model:
        candidates = []
    else:
        candidates = [declared, scope.catalog.type_named(earlier)]
    return next((each for each in candidates if each and each.stored == held.sql != each.sql), None)


def _earlier_labels(scope: Scope, column: str) -> list[str] | None:
    outputs = scope.earlier.question.outputs if scope.earlier and scope.earlier.calls_a_model else []
    return next((output.shape.labels for output in outputs if output.column == column), None)


def existing_type(scope: Scope, column: str) -> CatalogType | None:
    existing = scope.tables.target.attributes.get(column) if scope.tables.target else None
    return scope.catalog.type_of(existing) if existing else None


def derived_type(scope: Scope, column: str, natural: CatalogType, *, is_key: bool = False) -> CatalogType:
    """The type of a column for which none is declared. It follows its values, where Rowmill created the target."""
    has_changed = scope.earlier is None or scope.earlier.own_types.get(column) != natural.sql
    return scope.tables.retyping.column_type(column, natural, values_have_changed=has_changed, is_key=is_key)


def measure_type(scope: Scope, column: str, natural: CatalogType) -> CatalogType:
    """A column that Rowmill made for an earlier measure must not silently round a later one. Raises ValueError."""
    type_, target = derived_type(scope, column, natural), scope.tables.target_name
    if _is_ours(scope.tables) and type_.base in _INTEGERS and natural.base not in _INTEGERS:
        raise ValueError(_needs_altering(target.sql, column, type_.sql, natural.stored))
    return type_


def narrows(natural: CatalogType, type_: CatalogType) -> bool:
    """Whether storing a value could change it without an error."""
    if holds(type_.plain, natural.stored) or type_.sql in (natural.sql, "numeric") or type_.base in TEXT_TYPES:
        return False
    return not (natural.base in _INTEGERS and type_.base in (*_INTEGERS, "numeric"))


def newly_narrowed(plan: Plan, earlier: Plan) -> list[Problem]:
    """A column that has held its values exactly must not begin to round them."""
    if isinstance(plan.recipe, ChatRecipe) or isinstance(earlier.recipe, ChatRecipe) or plan.target != earlier.target:
        return []
    exact = {each.column for each in earlier.recipe.outputs if not each.is_narrowed}
    return [
        Problem(("target",), _needs_altering(plan.target, each.column, each.type, each.natural_type))
        for each in plan.recipe.outputs
        if each.is_narrowed and each.column in exact
    ]


def _needs_altering(target: str, column: str, held: str, wanted: str) -> str:
    alter = f"ALTER TABLE {target} ALTER {quoted(column)} TYPE {wanted} USING {quoted(column)}::{wanted}"
    return f"the column {column!r} is {held}, and its values are now {wanted}; run {alter}"


def assignable(sql: str, natural: CatalogType, type_: CatalogType) -> str:
    """A cast to a text type would cut a long value, where storing it raises an error."""
    is_uncast = type_.sql == natural.sql or (type_.base in TEXT_TYPES and type_.sql != natural.stored)
    return sql if is_uncast else f"{sql}::{type_.sql}"


def plan_output(scope: Scope, key: list[KeyPart], declared: transforms.Output) -> Output:
    """Raises ValueError."""
    tables, type_ = scope.tables, output_type(scope, key, declared)
    if type_.sql in ("text", "text[]") and scope.catalog.type_named(declared.type) is None:
        # The declared enum has been renamed or dropped. The model is still asked for its labels.
        type_ = structs.replace(
            type_, shape=structs.replace(type_.shape, labels=_earlier_labels(scope, declared.column))
        )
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


def target_problems(catalog: Catalog, tables: Tables, key: list[KeyPart], recipe: Recipe) -> list[Problem]:
    """What in an existing target would refuse every row."""
    problems = []
    written = {each.column for each in recipe.outputs}
    if not isinstance(recipe, Rollup):
        written |= {part.target for part in key}
    elif (
        tables.target
        and not _is_ours(tables)
        and (names := {each.column for each in recipe.keys}) not in unique_keys(tables.target)
    ):
        fault = (
            f"the keys ({', '.join(sorted(names))}) must be those of a primary key or unique index of"
            f" {tables.target_name}"
        )
        return [Problem(("group_by",), fault)]
    elif tables.target and _is_ours(tables):
        written |= set(_our_key(tables) or ())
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
            if declared is None or (declared.base != held.base and declared.stored != held.sql):
                notes.append(f"{output.column} stays {held.sql}: type: {output.type} applies only to a new column")
    return notes


def missing_columns(tables: Tables, recipe: Recipe) -> dict[str, str]:
    wanted = {output.column: output.type for output in recipe.outputs} | recipe.system_columns
    present = tables.target.attributes if tables.target else {}
    return {name: type_ for name, type_ in wanted.items() if name not in present}


def target_ddl(tables: Tables, plan: Plan, missing: dict[str, str]) -> str | None:
    name, recipe = tables.target_name.sql, plan.recipe
    columns = [f"{quoted(column)} {type_}" for column, type_ in missing.items()]
    if tables.target:
        statements = tables.retyping.statements()
        if columns:
            statements.append(f"ALTER TABLE {name} {comma_separated(f'ADD COLUMN {column}' for column in columns)}")
        return "; ".join(statements + (_rekeying(tables, recipe) if isinstance(recipe, Rollup) else [])) or None
    # No foreign key: it would make the application's deletes and truncates depend on the target.
    if not isinstance(recipe, Rollup):
        key = [f"{quoted(part.target)} {part.target_type}{part.collate('target')}" for part in plan.key]
        primary_key = comma_separated(quoted(part.target) for part in plan.key)
        return f"CREATE TABLE {name} ({comma_separated(key + columns)}, PRIMARY KEY ({primary_key}))"
    if any(key.is_nullable for key in recipe.keys):
        return f"CREATE TABLE {name} ({comma_separated(columns)}, {_SURROGATE_COLUMN})"
    keys = comma_separated(quoted(key.column) for key in recipe.keys)
    return (
        f"CREATE TABLE {name} ({comma_separated(columns)}, CONSTRAINT {quoted(key_index(tables.target_name.sql))}"
        f" PRIMARY KEY ({keys}))"
    )


_SURROGATE_COLUMN = f"{SURROGATE} bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY"


def _our_key(tables: Tables) -> list[str] | None:
    indexes = tables.target.indexes if tables.target else []
    return next((index.columns for index in indexes if index.name == key_index(tables.target_name.sql)), None)


def _is_ours(tables: Tables) -> bool:
    return bool(tables.target and (_our_key(tables) or {SURROGATE, "_state"} <= tables.target.attributes.keys()))


def _rekeying(tables: Tables, recipe: Rollup) -> list[str]:
    """The rows stay as they are until the rebuild replaces them, so the old key must only stop binding them."""
    target, old = tables.target, _our_key(tables)
    if not target or not old:
        return []
    has_surrogate, name = SURROGATE in target.attributes, target.name.sql
    index = quoted(key_index(name))
    if set(old) == {key.column for key in recipe.keys} and (
        has_surrogate or not any(key.is_nullable for key in recipe.keys)
    ):
        return []
    if has_surrogate:
        return [f"DROP INDEX {quoted(target.facts.schema)}.{index}"]
    loosened = comma_separated(f"ALTER {quoted(column)} DROP NOT NULL" for column in old)
    return [
        f"ALTER TABLE {name} DROP CONSTRAINT {index}",
        f"ALTER TABLE {name} {loosened}, ADD COLUMN {_SURROGATE_COLUMN}",
    ]
