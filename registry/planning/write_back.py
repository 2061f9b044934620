"""Compiling `write_back`: which outputs are copied to the source, and whether its columns can take them."""

from registry.db.catalog import Attribute, CatalogType
from registry.db.statements import quoted
from registry.planning import targets
from registry.planning.scope import Scope
from registry.plans.plan import Plan, WriteBack


def compile_write_back(scope: Scope, plan: Plan, names: list[str]) -> list[WriteBack]:
    """Problems are added to the scope."""
    compiled = []
    with scope.checking("write_back"):
        if names:
            _require_writable_source(scope, plan)
        for position, name in enumerate(names):
            with scope.checking("write_back", position):
                compiled.append(_column(scope, plan, name))
    return compiled


def write_back_advice(scope: Scope, plan: Plan) -> list[str]:
    """A note for each looked-up table whose row-level security does not cover the copied outputs."""
    looked_up = {join.table for join in plan.lookups} - {plan.source} if plan.write_back else set()
    return [
        f"whoever reads {scope.source.name} sees the outputs that are written back to it,"
        f" whatever the row-level security of {table.name} allows"
        for table in scope.joined_tables
        if table.name.sql in looked_up and table.facts.has_policies
    ]


def _require_writable_source(scope: Scope, plan: Plan) -> None:
    source = scope.source
    if plan.group or plan.target_key != [part.target for part in plan.key]:
        raise ValueError("needs one row of results for each row of the source")
    if source.facts.kind not in "rp":
        raise ValueError(f"needs a table to write to, and {source.name} is not one")
    if source.facts.is_created:
        raise ValueError(f"another pipeline writes {source.name}; join it to this pipeline's target instead")
    if not scope.catalog.tx.value("SELECT has_table_privilege(%(table)s::oid, 'UPDATE')", table=source.facts.oid):
        raise ValueError(f"this role needs UPDATE on {source.name}")


def _column(scope: Scope, plan: Plan, name: str) -> WriteBack:
    source, catalog = scope.source, scope.catalog
    (declared,) = (output.type for output in plan.recipe.outputs if output.column == name)
    values = catalog.type_named(declared)
    assert values
    alter = f"ALTER TABLE {source.name.sql}"
    if (attribute := source.attributes.get(name)) is None:
        raise ValueError(f"{source.lacks(name)}; add it, as in {alter} ADD COLUMN {quoted(name)} {values.stored}")
    _require_unused(plan, attribute)
    held = catalog.type_of(attribute)
    if not _takes(held, values):
        raise ValueError(f"the column {name!r} of {source.name} is {held.sql}, and the output is {values.sql}")
    is_text = held.base in targets.TEXT_TYPES
    if attribute.not_null and not is_text:
        raise ValueError(
            f"the column {name!r} of {source.name} is NOT NULL, and a row may have no result;"
            f" run {alter} ALTER {quoted(name)} DROP NOT NULL"
        )
    return WriteBack(name, held.plain, is_text, attribute.not_null)


def _require_unused(plan: Plan, attribute: Attribute) -> None:
    name = attribute.name
    if attribute.generated:
        raise ValueError(f"{name!r} is a generated column")
    if name in (part.source for part in plan.key) or (plan.cursor and plan.cursor.column.name == name):
        raise ValueError(f"Rowmill follows the source's rows by {name!r}, so it may not change that column")
    if name in plan.columns_read_from(plan.source):
        raise ValueError(f"the filter or an input reads {name!r}, so each result would make its row change again")


def _takes(column: CatalogType, values: CatalogType) -> bool:
    """Whether the column holds values of this kind. A single value that is too long for it fails when it is copied."""
    if column.base in targets.TEXT_TYPES:
        return True
    kinds = column.shape.kind, values.shape.kind
    is_same_kind = kinds[0] == kinds[1] or kinds in (("number", "integer"), ("timestamptz", "timestamp"))
    return is_same_kind and column.shape.array == values.shape.array
