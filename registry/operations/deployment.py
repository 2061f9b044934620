"""Making one saved version the one that runs: the checks against the live database, and the target's DDL."""

from collections.abc import Mapping

import psycopg

from registry.db import publications
from registry.db.database import Database, Transaction
from registry.db.errors import server_message
from registry.declarations.follow import Declaration
from registry.deployment import workflows
from registry.errors import Invalid, Problem
from registry.kinds.follow import plans
from registry.kinds.follow.compiler import Compiled
from registry.kinds.follow.deploying import (
    _refill_lost_columns,
    _refuse_losing_history,
    _refuse_removing_rows,
    _with_plan_restored,
    compile_checked,
    require_free,
    require_price,
)
from registry.kinds.parsing import parse_declaration
from registry.ownership import backups, created_tables
from registry.planning.targets import newly_narrowed
from registry.queue import backfills, breaker, chains
from registry.queue.batches import lifecycle
from registry.runs import runs
from registry.settings.model import Settings
from registry.spend import budgets
from registry.state import audit, pipeline_updates, pipelines, saved_versions
from registry.state.pipelines import Pipeline


def deploy_version(
    tx: Transaction, settings: Settings, actor: str, pipeline: Pipeline, generation: int, *, allow_delete: bool = False
) -> tuple[Pipeline, Compiled]:
    """Deploy a saved version of a pipeline that follows rows. Raises Invalid.

    The registry and the pipeline must be locked. If the version is deployed already and fits its tables, nothing
    changes.
    """
    if pipeline.is_unreadable:
        pipeline = _with_plan_restored(tx, pipeline, allow_delete=allow_delete)
    declaration = Declaration.parse(pipelines.version(tx, pipeline, generation))
    compiled = compile_checked(tx, settings, declaration, pipeline.plan if generation == pipeline.generation else None)
    plan, earlier = compiled.plan, pipeline.plan
    require_free(tx, compiled.tables.target_name, pipeline.name)
    if pipeline.enabled:
        require_price(settings, plan)
    if earlier and (narrowed := newly_narrowed(plan, earlier)):
        raise Invalid(narrowed)
    if earlier and not allow_delete:
        _refuse_removing_rows(tx, earlier, compiled)
        _refuse_losing_history(tx, pipeline.id, earlier, plan)

    if compiled.ddl:
        try:
            publications.alter_target(tx, settings, plan.target, compiled.ddl)
        except (psycopg.ProgrammingError, psycopg.InternalError, psycopg.NotSupportedError) as error:
            raise Invalid([Problem(("target",), server_message(error))]) from None
        _refill_lost_columns(tx, pipeline, compiled)
    created_tables.protect_target(tx, pipeline.id, plan, is_new=compiled.tables.target is None)
    backups.update_grants(tx)
    if earlier and plan.recipe.costs_money and earlier.recipe != plan.recipe:
        backfills.pause_requested(tx, pipeline.id, "the declaration changed while it ran")
    if earlier and earlier.target != plan.target:
        pipeline = pipeline_updates.forget_adoption(tx, pipeline)
    pipeline = plans.replace(tx, pipeline, plan, generation)
    _refuse_loop(tx, pipeline)
    if generation != pipeline.generation:
        # Workers stamp rows with the generation, so they must reload even when the plan is the same.
        pipeline = pipeline_updates.deploy_generation(tx, pipeline, generation)
        lifecycle.hasten(tx, pipeline.id)
        budgets.unblock(tx, pipeline.id)
        if pipeline.pause_cause == "statement":
            breaker.close(tx, pipeline)
        _note_deployed(tx, actor, pipeline)
    return pipeline, compiled


def _note_deployed(tx: Transaction, actor: str, pipeline: Pipeline) -> None:
    saved_versions.mark_deployed(tx, pipeline)
    audit.record(tx, actor, pipeline.name, "deploy", generation=pipeline.generation)


def deploy_workflow(
    db: Database,
    tx: Transaction,
    actor: str,
    pipeline: Pipeline,
    generation: int,
    *,
    adopt: bool = False,
    make_tables: bool = False,
) -> tuple[Pipeline, list[str]]:
    """The same for a SQL pipeline or a job. Returns notes too."""
    declaration = parse_declaration(pipelines.version(tx, pipeline, generation))
    assert not isinstance(declaration, Declaration)
    checked = workflows.check(db, tx, declaration, adopt=adopt, make_tables=make_tables)
    deployed = pipeline
    if (generation, checked.workflow) != (pipeline.generation, pipeline.workflow):
        deployed = workflows.install(tx, pipeline, checked.workflow, generation)
        _refuse_loop(tx, deployed)
        backups.update_grants(tx)
    if generation != pipeline.generation:
        _note_deployed(tx, actor, deployed)
    return deployed, checked.notes


def queue_first_run(
    tx: Transaction, actor: str, pipeline: Pipeline, values: Mapping[str, str] | None = None
) -> list[str]:
    """Once for each change to what a SQL pipeline makes, when it is both deployed and enabled. Returns notes."""
    if pipeline.kind != "sql" or not (pipeline.workflow and pipeline.enabled) or runs.has_run(tx, pipeline):
        return []
    given = {name: value for name, value in (values or {}).items() if name in pipeline.workflow.parameters}
    if missing := [name for name in pipeline.workflow.parameters if name not in given]:
        return [
            f"it has had no first run, for want of run.{missing[0]}; `rowmill run {pipeline.name} --set"
            f" {missing[0]}=VALUE` starts one"
        ]
    run_id = runs.queue(tx, pipeline, "deploy", actor, given)
    return [f"run {run_id} is queued"] if run_id else []


def _refuse_loop(tx: Transaction, pipeline: Pipeline) -> None:
    graph = chains.writers(tx)
    others = [name for name in chains.upstream(graph, pipeline.name) if name != pipeline.name]
    if loop := [name for name in others if pipeline.name in chains.upstream(graph, name)]:
        fault = f"these pipelines would feed each other in a loop: {', '.join([pipeline.name, *reversed(loop)])}"
        raise Invalid([Problem(("source",), fault)])
