"""Checking a declaration that is being written, and listing the columns that it may name. Nothing is changed."""

from registry.db.catalog import CatalogTable
from registry.db.database import Database, Transaction
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Problem
from registry.kinds import deployed_loops
from registry.kinds.follow import deploying, dry_run
from registry.kinds.follow.compiler import scope_of
from registry.kinds.outlines import Sketch
from registry.planning.tables import Tables
from registry.state import pipelines
from registry.transforms.registered import transform_of


def sketch(db: Database, declaration: Declaration) -> Sketch:
    """Return the columns that the declaration may name: its source's, its enrichments' and its lookups'."""
    with dry_run.reading(db) as tx:
        try:
            scope = scope_of(tx, declaration, None)
        except Invalid:
            return Sketch()  # `problems` reports the cause.
        names = [name for name in scope.names if not name.rpartition(".")[2].startswith("_")]
        columns = {name: scope.catalog.type_of(scope.attribute(name)).sql for name in names}
    return Sketch(columns=columns, group_key=_likely_group_key(scope.tables))


def _likely_group_key(tables: Tables) -> str | None:
    """Return the target's key. For a target that does not exist yet, the source's only column that ends in `_id`."""
    if tables.target:
        candidates = _unique_columns(tables.target) & tables.source.attributes.keys()
    else:
        candidates = {name for name in tables.source.attributes if name.endswith("_id")}
        candidates -= _unique_columns(tables.source)
    return candidates.pop() if len(candidates) == 1 else None


def _unique_columns(table: CatalogTable) -> set[str]:
    return {index.columns[0] for index in table.indexes if index.unique and len(index.columns) == 1}


def problems(db: Database, declaration: Declaration) -> list[Problem]:
    """Return what deploying and enabling would refuse, apart from what needs the user's consent."""
    try:
        with dry_run.reading(db) as tx:
            _check(db, tx, declaration)
    except Invalid as invalid:
        return invalid.problems
    return []


def _check(db: Database, tx: Transaction, declaration: Declaration) -> None:
    stored = pipelines.find(tx, declaration.name) or pipelines.unsaved(tx, declaration.name)
    is_deployed = stored.generation and pipelines.version(tx, stored, stored.generation) == declaration.as_written()
    plan = dry_run.compile_and_forbid_writes(tx, db.settings, declaration, stored.plan if is_deployed else None).plan
    deploying.require_all_free(tx, plan, declaration.name)
    transform_of(plan).require_price(db.settings)
    deploying.refuse_unsafe_edit(tx, stored.plan, plan)
    deployed_loops.refuse_feeding_loop(tx, declaration.name, plan.inputs)
