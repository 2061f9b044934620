"""The target's columns: the type that each output has, and the DDL that the target still needs."""

from collections.abc import Iterable

from registry.db.catalog import Catalog, CatalogType
from registry.db.statements import comma_separated, quoted
from registry.db.widening import holds
from registry.declarations.outputs import OutputDeclaration
from registry.errors import Problem
from registry.planning.scope import Scope
from registry.planning.tables import Tables
from registry.plans.joins import KeyPart
from registry.plans.plan import Plan
from registry.plans.target_names import SYSTEM_COLUMNS

TEXT_TYPES = ("text", "varchar", "bpchar")
TIME_TYPES = ("timestamptz", "timestamp", "date")
INTEGER_TYPES = ("int2", "int4", "int8")


def output_type(scope: Scope, key: list[KeyPart], declared: OutputDeclaration) -> CatalogType:
    """The type that an output's values must have. An existing column keeps its type. Raises ValueError."""
    require_writable(scope, key, declared.name)
    held, wanted = existing_type(scope, declared.name), scope.catalog.type_named(declared.column_type)
    if held:
        return _type_stored_in(scope, declared.name, held, wanted) or held
    if wanted is None:
        raise ValueError(f"{declared.type!r} is not a PostgreSQL type; try text, integer, numeric, boolean or date")
    return wanted


def require_writable(scope: Scope, key: list[KeyPart], column: str) -> None:
    """Raise ValueError if an output may not write this column."""
    existing = scope.tables.target.attributes.get(column) if scope.tables.target else None
    if column in (part.target for part in key):
        raise ValueError(f"{column!r} is part of the target's key")
    if existing and existing.generated:
        raise ValueError(f"{column!r} is a generated column")


def _type_stored_in(scope: Scope, column: str, held: CatalogType, declared: CatalogType | None) -> CatalogType | None:
    """The application's type, if the column was created to hold that type's values without depending on the type."""
    earlier = scope.earlier
    if earlier is None or (earlier_type := earlier.own_types.get(column)) is None:
        candidates = [declared] if scope.tables.retyping.is_created else []
    elif earlier_type == held.sql and earlier.recipe.costs_money and not earlier.recipe.labels_of(column):
        # The column holds paid answers of its own type, which need not be values of the declared type.
        candidates = []
    else:
        candidates = [declared, scope.catalog.type_named(earlier_type)]
    return next((type_ for type_ in candidates if type_ and type_.stored == held.sql != type_.sql), None)


def existing_type(scope: Scope, column: str) -> CatalogType | None:
    existing = scope.tables.target.attributes.get(column) if scope.tables.target else None
    return scope.catalog.type_of(existing) if existing else None


def derived_type(scope: Scope, column: str, natural: CatalogType, *, is_key: bool = False) -> CatalogType:
    """The type of a column for which none is declared. If Rowmill created the target, it follows the values."""
    has_changed = scope.earlier is None or scope.earlier.own_types.get(column) != natural.sql
    return scope.tables.retyping.column_type(column, natural, values_have_changed=has_changed, is_key=is_key)


def narrows(natural: CatalogType, type_: CatalogType) -> bool:
    """Whether storing a value could change it without an error."""
    if holds(type_.plain, natural.stored) or type_.sql in (natural.sql, "numeric") or type_.base in TEXT_TYPES:
        return False
    return not (natural.base in INTEGER_TYPES and type_.base in (*INTEGER_TYPES, "numeric"))


def newly_narrowed(plan: Plan, earlier: Plan) -> list[Problem]:
    """A problem for each column that has held its values exactly, and would now round them."""
    if plan.target != earlier.target:
        return []
    exact = {formula.column for formula in earlier.recipe.formulas if not formula.is_narrowed}
    return [
        Problem(("target",), needs_altering(plan.target, formula.column, formula.type, formula.natural_type))
        for formula in plan.recipe.formulas
        if formula.is_narrowed and formula.column in exact
    ]


def needs_altering(target: str, column: str, held: str, wanted: str) -> str:
    alter = f"ALTER TABLE {target} ALTER {quoted(column)} TYPE {wanted} USING {quoted(column)}::{wanted}"
    return f"the column {column!r} is {held}, and its values are now {wanted}; run {alter}"


def assignable(sql: str, natural: CatalogType, type_: CatalogType) -> str:
    """Cast an expression to its column's type. Text is not cast: that would truncate, where storing raises."""
    is_uncast = type_.sql == natural.sql or (type_.base in TEXT_TYPES and type_.sql != natural.stored)
    return sql if is_uncast else f"{sql}::{type_.sql}"


def column_problems(scope: Scope, plan: Plan, exempt: Iterable[str] = ()) -> list[Problem]:
    """The columns of an existing target that would refuse every row. Those in `exempt` need not be written."""
    catalog, tables, problems = scope.catalog, scope.tables, []
    written = {*plan.target_key, *(output.column for output in plan.recipe.outputs), *exempt}
    for name, attribute in (tables.target.attributes if tables.target else {}).items():
        if name in SYSTEM_COLUMNS and catalog.type_of(attribute).sql != SYSTEM_COLUMNS[name]:
            problems.append(Problem(("target",), f"its system column {name} should be {SYSTEM_COLUMNS[name]}"))
        elif attribute.not_null and not attribute.has_default and name not in written | SYSTEM_COLUMNS.keys():
            problems.append(Problem(("target",), f"its column {name!r} is NOT NULL, and no output writes it"))
    return problems


def unprotected(tables: Tables) -> list[str]:
    """A note if the source has row-level security, and the application's own target has none."""
    target = tables.target
    if not (tables.source.facts.has_policies and target) or target.facts.has_policies or target.facts.is_created:
        return []
    return [
        f"{tables.target_name} does not inherit the row-level security of {tables.source.name},"
        " because Rowmill did not create it; give it policies of its own"
    ]


def overruled_types(catalog: Catalog, tables: Tables, outputs: list[OutputDeclaration]) -> list[str]:
    """A note for each declared `type` that an existing column overrules. The edit would otherwise go unnoticed."""
    notes = []
    for output in outputs:
        existing = tables.target.attributes.get(output.column) if tables.target else None
        if existing and "type" in output.model_fields_set:
            held, declared = catalog.type_of(existing), catalog.type_named(output.type)
            if declared is None or (declared.base != held.base and declared.stored != held.sql):
                notes.append(f"{output.column} stays {held.sql}: type: {output.type} applies only to a new column")
    return notes


def missing_columns(tables: Tables, plan: Plan) -> dict[str, str]:
    wanted = {output.column: output.type for output in plan.recipe.outputs} | plan.system_columns
    present = tables.target.attributes if tables.target else {}
    return {name: type_ for name, type_ in wanted.items() if name not in present}


def column_definitions(columns: dict[str, str]) -> list[str]:
    return [f"{quoted(name)} {type_}" for name, type_ in columns.items()]


def alter_table(tables: Tables, missing: dict[str, str]) -> list[str]:
    """The statements that widen the columns of an existing target, and add those that are missing."""
    statements = tables.retyping.statements()
    if missing:
        additions = comma_separated(f"ADD COLUMN {column}" for column in column_definitions(missing))
        statements.append(f"ALTER TABLE {tables.target_name.sql} {additions}")
    return statements


def create_table(plan: Plan, columns: dict[str, str]) -> str:
    """The statement that creates a target with the plan's key.

    It has no foreign key, which would make the application's deletes and truncates depend on the target.
    """
    key = [f"{quoted(part.target)} {part.target_type}{part.collate('target')}" for part in plan.key]
    definitions = comma_separated(key + column_definitions(columns))
    return f"CREATE TABLE {plan.target} ({definitions}, PRIMARY KEY ({comma_separated(map(quoted, plan.target_key))}))"
