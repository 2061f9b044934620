"""What preview, estimate, diff and try share: compiling a version in a transaction that changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from registry.db.database import Database, Transaction
from registry.declarations.follow import Declaration
from registry.errors import Invalid, invalid_declaration
from registry.kinds.follow.compiler import Compiled
from registry.kinds.follow.deploying import compile_checked
from registry.plans.plan import Plan
from registry.plans.target_names import ANSWERED_BY
from registry.settings.model import Settings
from registry.state import pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.registered import transform_of


@contextmanager
def reading(db: Database) -> Iterator[Transaction]:
    """Open a dry run's transaction. `forbid_writes` makes it read-only before users' SQL reads a row."""
    with db.transaction(bulk=True) as tx:
        tx.script(
            f"SET LOCAL statement_timeout = {round(db.settings.sql_timeout_seconds * 1000)};"
            " SET LOCAL idle_in_transaction_session_timeout = '1min'; SET LOCAL work_mem = '64MB'"
        )
        yield tx


def compile_and_forbid_writes(
    tx: Transaction, settings: Settings, declaration: Declaration, pinned: Plan | None
) -> Compiled:
    """Compile a declaration, then make the transaction read-only. Raises Invalid."""
    compiled = compile_checked(tx, settings, declaration, pinned)
    forbid_writes(tx)
    return compiled


def forbid_writes(tx: Transaction) -> None:
    """Call this after compiling, which creates views and rolls them back."""
    tx.script("SET TRANSACTION READ ONLY")


def compile_version(tx: Transaction, settings: Settings, pipeline: Pipeline, generation: int, doing: str) -> Compiled:
    """Compile a saved version, then make the transaction read-only."""
    compiled = compile_saved(tx, settings, pipeline, generation, doing)
    forbid_writes(tx)
    return compiled


def compile_saved(tx: Transaction, settings: Settings, pipeline: Pipeline, generation: int, doing: str) -> Compiled:
    """Compile a saved version for a dry run. `doing` names the operation in the error message."""
    pipeline.require_a_target()
    declaration = Declaration.parse(pipelines.version(tx, pipeline, generation))
    try:
        pinned = pipeline.plan if generation == pipeline.generation else None
        compiled = compile_checked(tx, settings, declaration, pinned)
        transform_of(compiled.plan).require_price(settings)
    except Invalid as invalid:
        raise invalid_declaration(pipeline.name, invalid, f"fix the declaration before {doing}") from None
    return compiled


def as_deployed(tx: Transaction, pipeline: Pipeline, compiled: Compiled) -> Pipeline:
    """Return the pipeline as it would be with this plan deployed.

    Target rows that Rowmill did not write count as adopted, since the pipeline cannot run until they are.
    """
    pipeline = structs.replace(pipeline, adopted=True)
    if pipeline.plan is None or pipeline.plan.recipe != compiled.plan.recipe:
        pipeline = structs.replace(
            pipeline, question_since=tx.now(), question_generation=pipeline.working_generation + 1
        )
    plan = compiled.plan
    if has_target(compiled) and compiled.missing.keys() & ANSWERED_BY.keys():
        # The version adds a fallback or a student, and only deploying it adds their column.
        plan = structs.replace(plan, records_answerer=False)
    return structs.replace(pipeline, plan=plan)


def has_target(compiled: Compiled) -> bool:
    """Whether the target exists with all of Rowmill's system columns."""
    return not compiled.missing.keys() & compiled.plan.recipe.system_columns.keys()
