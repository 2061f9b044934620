"""Child tables, which hold the items of a list as rows: their names, their keys, and the DDL that they still need."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from registry.db.catalog import Attribute, CatalogTable
from registry.db.names import TableName
from registry.db.statements import comma_separated, quoted
from registry.declarations.outputs import OutputDeclaration
from registry.errors import Invalid
from registry.planning import targets
from registry.planning.retyping import Retyping
from registry.planning.scope import Scope
from registry.planning.tables import Tables, creation_fault, key_part, unique_keys
from registry.plans.joins import KeyPart
from registry.plans.plan import ChildTable, Plan
from registry.plans.recipes import Output
from registry.plans.target_names import POSITION, STAMPS


@dataclass(frozen=True)
class CompiledChild:
    """A child table, with what must be done to it before the plan can run."""

    child: ChildTable
    is_new: bool
    missing: list[str]
    ddl: str | None
    advice: list[str]


def resolve(scope: Scope, key: list[KeyPart], declared: OutputDeclaration) -> tuple[Scope, list[KeyPart]]:
    """Return a scope whose target is the list's table, and the key as that table holds it. Raises ValueError."""
    catalog, given = scope.catalog, TableName.parse(declared.table or "")
    name = TableName(given.schema or scope.tables.target_name.schema, given.name)
    table = catalog.table(name)
    _require_usable(scope, name, table)
    tables = Tables(scope.source, name, table, Retyping(catalog, table))
    columns = _key_columns(scope, key, table) if table else {}
    try:
        own_key = [key_part(catalog, scope.source.attributes[p.source], columns.get(p.source), tables) for p in key]
    except Invalid as invalid:
        raise ValueError(f"{name}: {invalid.problems[0].message}") from None
    if POSITION in (part.target for part in own_key):
        raise ValueError(f"the source's key has a column named {POSITION}, which a child table needs for itself")
    earlier = {plan.target: plan for plan in scope.earlier.of_child_tables} if scope.earlier else {}
    return Scope(catalog, tables, [], writer_of=earlier.get), own_key


def _require_usable(scope: Scope, name: TableName, table: CatalogTable | None) -> None:
    if name.schema == "rowmill":
        raise ValueError("the schema rowmill is Rowmill's own; choose another")
    for role, taken in ("source", scope.source.name), ("target", scope.tables.target_name):
        if name == taken:
            raise ValueError(f"{name} is the {role}; a list needs a table of its own")
    if table is None:
        if fault := creation_fault(scope.catalog, name):
            raise ValueError(fault)
    elif table.facts.kind not in "rp":
        raise ValueError(f"{name} is not a table")
    elif table.facts.hides_rows:
        raise ValueError(table.hidden_rows_fault)
    elif not table.facts.owned:
        raise ValueError(
            f"Rowmill needs the rights of the owner of {name}; GRANT {quoted(table.facts.owner)} TO this role"
        )


def _key_columns(scope: Scope, key: list[KeyPart], table: CatalogTable) -> dict[str, Attribute]:
    """Find the columns of an existing table that hold the key: by a foreign key, or else by their names."""
    in_source = {part.source: part.source for part in key}
    in_target = {part.target: part.source for part in key}
    referred = {scope.source.name: in_source, scope.tables.target_name: in_target}
    candidates = [
        {names[theirs]: ours for theirs, ours in foreign.columns.items()}
        for foreign in table.foreign_keys
        if (names := referred.get(TableName(foreign.schema, foreign.table))) and names.keys() == foreign.columns.keys()
    ]
    for names in (*candidates, in_source, {part.source: part.target for part in key}):
        if {*names.values(), POSITION} in unique_keys(table):
            if scope.catalog.type_of(table.attributes[POSITION]).base not in targets.INTEGER_TYPES:
                raise ValueError(f"the column {POSITION} of {table.name} should be an integer")
            return {name: table.attributes[column] for name, column in names.items()}
    wanted = comma_separated([*in_source, POSITION])
    raise ValueError(f"{table.name} needs a unique key on ({wanted}), or on {POSITION} and a foreign key to the source")


def compile_all(scope: Scope, plan: Plan, declared: Sequence[OutputDeclaration]) -> list[CompiledChild]:
    """Compile the child table of each list. Problems are added to the scope."""
    compiled = []
    for position, output in enumerate(declared):
        if output.table:
            with scope.checking("transform", "outputs", position, "table"):
                compiled.append(
                    _compile(*resolve(scope, plan.key, output), plan, plan.per_row.outputs[position], output)
                )
    return compiled


def _compile(
    scope: Scope, key: list[KeyPart], plan: Plan, output: Output, declared: OutputDeclaration
) -> CompiledChild:
    tables, fields = scope.tables, output.fields or []
    if tables.target_name.sql in plan.inputs:
        raise ValueError(f"this pipeline reads {tables.target_name}, so each result would make its row change again")
    present = tables.target.attributes if tables.target else {}
    stored = scope.catalog.stored_types({field.column: field.type for field in fields})
    held = stored | {name: scope.catalog.type_of(present[name]).sql for name in stored if name in present}
    # Only a record needs its own type to be read from JSON. An enum's label may have been renamed since it was stored.
    columns = {field.column: field.type if field.fields else held[field.column] for field in fields}
    child = ChildTable(tables.target_name.sql, output.column, key, columns)

    as_target = structs.replace(plan, child_tables=[child]).of_child_tables[0]
    if problems := targets.column_problems(scope, as_target, exempt=[POSITION]):
        raise ValueError(f"{tables.target_name}: {problems[0].message}")
    missing = {name: type_ for name, type_ in (stored | STAMPS).items() if name not in present}
    statements = targets.alter_table(tables, missing) if tables.target else [_create(child, missing)]
    advice = targets.unprotected(tables) + targets.overruled_types(scope.catalog, tables, declared.outputs)
    return CompiledChild(child, tables.target is None, list(missing), "; ".join(statements) or None, advice)


def _create(child: ChildTable, columns: dict[str, str]) -> str:
    """Like a target, the table has no foreign key, which would make truncates and drops of others depend on it."""
    key = {part.target: part.target_type + part.collate("target") for part in child.key} | {POSITION: "integer"}
    definitions = comma_separated(targets.column_definitions(key | columns))
    return f"CREATE TABLE {child.table} ({definitions}, PRIMARY KEY ({comma_separated(map(quoted, key))}))"
