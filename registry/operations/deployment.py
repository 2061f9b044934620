"""Making one saved version the one that runs: the checks against the live database, and the target's DDL."""

import os

from registry import pipelines
from registry.database import Transaction
from registry.declarations.model import Declaration
from registry.declarations.names import TableName
from registry.errors import Invalid, Problem, RowmillError
from registry.ledger import plans
from registry.money import budgets
from registry.money.costs import Tariff
from registry.operations import audit
from registry.operations.versions import require_free
from registry.pipelines import Pipeline
from registry.planning import grains
from registry.planning.compiler import Compiled, compile_plan
from registry.planning.plan import Plan
from registry.settings import Settings


def deploy_version(
    tx: Transaction, settings: Settings, actor: str, pipeline: Pipeline, generation: int, *, allow_delete: bool = False
) -> tuple[Pipeline, Compiled]:
    """The registry and the pipeline must be locked. With nothing new to deploy, nothing changes. Raises Invalid."""
    declaration = Declaration.parse(pipelines.version(tx, pipeline, generation))
    compiled = compile_checked(tx, settings, declaration, pipeline.plan if generation == pipeline.generation else None)
    plan, earlier = compiled.plan, pipeline.plan
    require_free(tx, compiled.tables.target_name, pipeline.name)
    _refuse_loop(tx, pipeline, plan)
    if pipeline.enabled:
        require_price(settings, plan)
    if earlier and not allow_delete:
        _refuse_removing_rows(tx, earlier, compiled)

    if compiled.ddl:
        tx.script(compiled.ddl)
        _refill_lost_columns(tx, pipeline, compiled)
    if earlier and earlier.question != plan.question:
        pause_backfills(tx, pipeline, "the declaration changed while it ran")
    if earlier and earlier.target != plan.target:
        pipeline = pipelines.update(tx, pipeline.id, adopted=False)
    pipeline = plans.replace(tx, pipeline, plan, generation)
    if generation != pipeline.generation:
        # Workers stamp rows with the generation, so they must reload even when the plan is the same.
        pipeline = pipelines.update(
            tx, pipeline.id, generation=generation, revision=pipeline.revision + 1, contract_digest=None
        )
        budgets.unblock(tx, pipeline.id)
        audit.record(tx, actor, pipeline.name, "deploy", generation=generation)
    return pipeline, compiled


def compile_checked(tx: Transaction, settings: Settings, declaration: Declaration, pinned: Plan | None) -> Compiled:
    """Raises Invalid, with the problems of the settings and those of the catalog together."""
    problems = []
    if declaration.transform.model:
        try:
            settings.provider(declaration.transform.model.partition("/")[0])
        except RowmillError as error:
            problems.append(Problem(("transform", "model"), str(error)))
    if (members := declaration.trigger.members) and members.limit > settings.max_group_members:
        fault = f"is above the setting max_group_members, which is {settings.max_group_members}"
        problems.append(Problem(("trigger", "members", "limit"), fault))
    try:
        compiled = compile_plan(tx, declaration, pinned)
    except Invalid as invalid:
        raise Invalid(problems + invalid.problems) from None
    if problems:
        raise Invalid(problems)
    return compiled


def require_price(settings: Settings, plan: Plan) -> None:
    try:
        Tariff.of(settings, plan)
    except RowmillError as error:
        raise Invalid([Problem(("budget",), str(error))]) from None


def missing_key(settings: Settings, plan: Plan) -> list[str]:
    """Only advice, since workers may run where the key is."""
    variable = settings.provider(plan.question.provider).api_key_env
    return [f"{variable} is not set here; workers need it"] if variable and not os.environ.get(variable) else []


def pause_backfills(tx: Transaction, pipeline: Pipeline, reason: str) -> None:
    """Only those that an operator asked for: the other walks keep the promise that no row is missed."""
    tx.run(
        "UPDATE rowmill.backfills SET state = 'paused', reason = %(reason)s"
        " WHERE pipeline_id = %(id)s AND kind = 'requested' AND state = 'running'",
        id=pipeline.id,
        reason=reason,
    )


def _refuse_loop(tx: Transaction, pipeline: Pipeline, plan: Plan) -> None:
    statement = "SELECT target, name, source FROM rowmill.pipelines WHERE id <> %(id)s AND source IS NOT NULL"
    writers = {target: (name, source) for target, name, source in tx.tuples(statement, id=pipeline.id)}
    chain, table = [pipeline.name], plan.source
    while table in writers:
        name, table = writers.pop(table)
        chain.append(name)
    if table == plan.target:
        raise Invalid([Problem(("source",), f"these pipelines would feed each other in a loop: {', '.join(chain)}")])


def _refuse_removing_rows(tx: Transaction, earlier: Plan, compiled: Compiled) -> None:
    plan = compiled.plan
    members = [
        name for name in ("source", "filter", "sample_fraction") if getattr(plan, name) != getattr(earlier, name)
    ]
    if not members or plan.target != earlier.target or "_generation" in compiled.missing:
        return
    found = f"SELECT FROM {plan.source} s WHERE {grains.same_row(plan)} AND {grains.eligible(plan)}"
    statement = f"SELECT count(*) FROM {plan.target} t WHERE t._generation IS NOT NULL AND NOT EXISTS ({found})"
    if rows := tx.value(statement.replace("%", "%%")):
        at = ("advanced", members[0]) if members[0] == "sample_fraction" else (members[0],)
        fault = f"this edit removes {rows:,} paid rows from {TableName.parse(plan.target)}; add --allow-delete to go on"
        raise Invalid([Problem(at, fault)])


def _refill_lost_columns(tx: Transaction, pipeline: Pipeline, compiled: Compiled) -> None:
    """A column that was written before and is made again is empty, though its rows' hashes say otherwise."""
    earlier = pipeline.plan
    if earlier and compiled.missing.keys() & {output.column for output in earlier.question.outputs}:
        tx.script(f"UPDATE {compiled.plan.target} SET _input_hash = NULL, _request_hash = NULL WHERE _generation > 0")
        pipelines.update(tx, pipeline.id, storage_digest=None)
