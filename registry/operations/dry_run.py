"""What preview, estimate, diff and try share: a version as it would run, in a transaction that changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.declarations.follow import Declaration
from registry.errors import Invalid, invalid_declaration
from registry.kinds.follow.compiler import Compiled
from registry.operations.deployment import compile_checked, require_price
from registry.plans.plan import Plan
from registry.settings.model import Settings
from registry.state import pipelines
from registry.state.pipelines import Pipeline


@contextmanager
def reading(db: Database) -> Iterator[Transaction]:
    """A transaction that `compile_and_forbid_writes` makes read-only before any of the user's SQL reads a row."""
    with db.transaction(bulk=True) as tx:
        tx.script(
            f"SET LOCAL statement_timeout = {round(db.settings.sql_timeout_seconds * 1000)};"
            " SET LOCAL idle_in_transaction_session_timeout = '1min'; SET LOCAL work_mem = '64MB'"
        )
        yield tx


def compile_and_forbid_writes(
    tx: Transaction, settings: Settings, declaration: Declaration, pinned: Plan | None
) -> Compiled:
    """Compiling makes views and rolls them back, which a read-only transaction would refuse. Raises Invalid."""
    found = compile_checked(tx, settings, declaration, pinned)
    tx.script("SET TRANSACTION READ ONLY")
    return found


def compiled(tx: Transaction, settings: Settings, pipeline: Pipeline, generation: int, doing: str) -> Compiled:
    pipeline.require_a_target()
    declaration = Declaration.parse(pipelines.version(tx, pipeline, generation))
    try:
        pinned = pipeline.plan if generation == pipeline.generation else None
        found = compile_and_forbid_writes(tx, settings, declaration, pinned)
        require_price(settings, found.plan)
    except Invalid as invalid:
        raise invalid_declaration(pipeline.name, invalid, f"fix the declaration before {doing}") from None
    return found


def as_deployed(tx: Transaction, pipeline: Pipeline, found: Compiled) -> Pipeline:
    """Rows that Rowmill did not write are priced as if they were adopted, since nothing runs until they are."""
    pipeline = structs.replace(pipeline, adopted=True)
    if pipeline.plan is None or pipeline.plan.recipe != found.plan.recipe:
        pipeline = structs.replace(
            pipeline, question_since=tx.now(), question_generation=pipeline.working_generation + 1
        )
    return structs.replace(pipeline, plan=found.plan)


def has_target(found: Compiled) -> bool:
    return not found.missing.keys() & found.plan.recipe.system_columns.keys()
